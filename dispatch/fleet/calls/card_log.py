"""One call's log on its way to the store."""

import threading

from dispatch.model import bounds
from dispatch.model.security.scrub import Scrubber

_LONGEST_HELD_LINE = 64 * 1024


class CardLog:
    """Hands out the head as it grows. Past the limit, only the tail is kept, and handed out at the end."""

    def __init__(self, scrubber: Scrubber) -> None:
        self._scrubber = scrubber
        self._lock = threading.Lock()
        self._unsent: list[str] = []
        self._head_room = bounds.LOG_HEAD_CHARS
        self._tail: list[str] = []
        self._tail_chars = 0
        self._dropped = 0
        self.has_new_lines = False

    def write(self, text: str) -> None:
        with self._lock:
            if self._head_room > 0:
                if "\n" in text or "\r" in text:
                    self.has_new_lines = True
                # The cut falls between lines where it can, so that it splits no secret.
                cut = text.find("\n", self._head_room) + 1 or len(text)
                cut = min(cut, self._head_room + _LONGEST_HELD_LINE)
                self._unsent.append(text[:cut])
                self._head_room -= cut
                text = text[cut:]
            if text:
                self._tail.append(text)
                self._tail_chars += len(text)
            if self._tail_chars > 2 * bounds.LOG_TAIL_CHARS:
                self._shorten_tail()

    def take(self, *, final: bool = False) -> str:
        """What is new, scrubbed. Until the end that is whole lines, since a secret may arrive in two pieces."""
        with self._lock:
            self.has_new_lines = False
            text = "".join(self._unsent)
            if final:
                self._unsent = []
                text += self._take_tail()
            else:
                end = max(text.rfind("\n"), text.rfind("\r")) + 1
                self._unsent = [text[end:]]
                text = text[:end]
        return self._scrubber.prose(text) if text else ""

    def _take_tail(self) -> str:
        self._shorten_tail()
        tail = "".join(self._tail)
        self._tail = []
        gap = f"\n[... {self._dropped:,} characters left out ...]\n" if self._dropped else ""
        return gap + tail

    def _shorten_tail(self) -> None:
        if self._tail_chars > bounds.LOG_TAIL_CHARS:
            tail = "".join(self._tail)[-bounds.LOG_TAIL_CHARS :]
            tail = tail[tail.find("\n", 0, _LONGEST_HELD_LINE) + 1 :]
            self._dropped += self._tail_chars - len(tail)
            self._tail, self._tail_chars = [tail], len(tail)
