"""Keeps secrets out of what is stored or printed. `secrets.py` says what a secret is."""

import copy
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any
from urllib.parse import quote

from dispatch.model.security.secrets import (
    KNOWN_KEY,
    URL_PASSWORD,
    doubtful_values,
    is_placeholder,
    looks_secret,
    secret_values,
)

REDACTED = "[REDACTED]"
# The namespace of a run's records that say which variables were replaced in which card's result.
REPLACED = "dispatch.replaced-secrets"

_SHORTEST_LINE = 12

_CREDENTIAL_SHAPES = [
    # "Bearer of bad news" is prose: a token has a digit or a sign in it, or is too long for a word.
    re.compile(r"(?i)(\bbearer[ \t]+)(?=[a-z]*(?:[0-9_~+/=]|[.-]\w)|[a-z]{16})[\w.~+/=-]{4,}"),
    re.compile(r"(?i)(\bauthorization[\"']?\s{0,3}[:=]\s{0,3}[\"']?(?:bearer|basic|token)[ \t]+)[\w.~+/=-]+"),
    re.compile(
        r"(?i)((?:api[_-]?key|token|secret|password)[\"']?\s{0,3}[:=]\s{0,3}[\"']?)(?=[a-z_-]{0,99}\d)[\w.~+/=-]{8,}"
    ),
    re.compile(f"(){KNOWN_KEY.pattern}"),
    re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=]*(?:-----END [A-Z ]*PRIVATE KEY-----)?"),
    URL_PASSWORD,
]


def scrub_credentials(text: str) -> str:
    """Hide text that is shaped like a credential. For logs and errors, never for data."""
    for shape in _CREDENTIAL_SHAPES:
        text = shape.sub(rf"\1{REDACTED}", text)
    return text


class Scrubber:
    """Finds and hides the secrets among these variables, given as names and values.

    `keys` are the variables that workers declared secret, and `named` those that a role or .env lists.
    """

    def __init__(
        self, variables: Collection[tuple[str, str]], keys: Collection[str] = (), named: Collection[str] = ()
    ) -> None:
        secrets = secret_values(variables, keys, named)
        names = {spelling: name for value, name in secrets.items() for spelling in _spellings(value)}
        self._variables = {spelling: names[spelling] for spelling in _longest_first(names)}
        doubtful = [each for value in doubtful_values(variables, keys, named) for each in _spellings(value)]
        self._hidden_in_prose = _longest_first([*names, *doubtful])
        # The variables whose values `text`, `content` and `data` have replaced. The user must be told.
        self.replaced: set[str] = set()

    def fresh(self) -> "Scrubber":
        """The same secrets, with nothing replaced yet."""
        scrubber = copy.copy(self)
        scrubber.replaced = set()
        return scrubber

    def find(self, content: bytes) -> tuple[str, int] | None:
        """The variable whose secret is in this content, and where."""
        for spelling, name in self._variables.items():
            if (position := content.find(_encoded(spelling))) >= 0:
                return name, position
        return None

    def search(self) -> "SecretSearch":
        longest = max((len(_encoded(spelling)) for spelling in self._variables), default=0)
        return SecretSearch(self, longest)

    def find_in(self, value: Any) -> str | None:
        """The variable whose secret is anywhere in this JSON value."""
        trial = self.fresh()
        trial.data(value)
        return min(trial.replaced, default=None)

    def prose(self, text: str) -> str:
        """For logs and errors: also hides what only may be a secret."""
        for spelling in self._hidden_in_prose:
            text = text.replace(spelling, REDACTED)
        return scrub_credentials(text)

    def instruction(self, text: str) -> str:
        """For what a person typed for an agent, into which keys get pasted."""
        return scrub_credentials(self.text(text))

    def text(self, text: str) -> str:
        for spelling, name in self._variables.items():
            if spelling in text:
                text = text.replace(spelling, REDACTED)
                self.replaced.add(name)
        return text

    def content(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """The result is the same wherever the content was cut into chunks."""
        # For each spelling, the end of the content so far, which may turn out to be its start.
        held = dict.fromkeys(self._variables, b"")
        for chunk in chunks:
            passed = chunk
            for spelling in held:
                passed, held[spelling] = self._replace(spelling, held[spelling] + passed)
            yield passed
        rest = b""
        for spelling, end in held.items():
            rest = b"".join(self._replace(spelling, end + rest))
        yield rest

    def _replace(self, spelling: str, content: bytes) -> tuple[bytes, bytes]:
        """The content without this spelling, in two parts. Only the second could be the start of another."""
        secret = _encoded(spelling)
        *before, last = content.split(secret)
        if before:
            self.replaced.add(self._variables[spelling])
        cut = max(len(last) - len(secret) + 1, 0)
        return REDACTED.encode().join([*before, last[:cut]]), last[cut:]

    def data(self, value: Any) -> Any:
        if not self._variables:
            return value
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.data(key): self.data(inner) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.data(inner) for inner in value]
        return value


class SecretSearch:
    """Looks through content that comes in chunks. A secret may lie across their borders."""

    def __init__(self, scrubber: Scrubber, longest_secret: int) -> None:
        self._scrubber = scrubber
        self._overlap = longest_secret
        # The end of the content so far, and the number of the line in which that starts.
        self._end = b""
        self._line = 1

    def feed(self, chunk: bytes) -> tuple[str, int] | None:
        """The variable whose secret has turned up, and the number of its line."""
        window = self._end + chunk
        if found := self._scrubber.find(window):
            variable, position = found
            return variable, self._line + window.count(b"\n", 0, position)
        cut = max(len(window) - self._overlap, 0)
        self._line += window.count(b"\n", 0, cut)
        self._end = window[cut:]
        return None


def is_written_credential(key: str, value: str) -> bool:
    """Whether a setting's value is itself a credential, rather than the name of a variable that holds one."""
    if looks_secret(key):
        return scrub_credentials(f"{key}={value}") != f"{key}={value}" and not is_placeholder(value)
    # Without a name to go by, only a key's own form or a URL's password counts.
    return not any(map(str.isspace, value)) and bool(secret_values([("", value)]))


def holds_secret(variable: str) -> str:
    """Why a user's file or setting is refused."""
    return (
        f"holds the value of {variable}, which is a secret and must not be stored."
        " Take it out, and read it from the environment where it is needed."
    )


def replaced_in_result(path: str, variables: Collection[str]) -> str:
    return f"{path}: the value of {' and '.join(variables)} is a secret, and is stored as {REDACTED}"


def _spellings(value: str) -> set[str]:
    # Logs are scrubbed line by line, so each line of a long secret is one too. A key's frame is not, and nor
    # are the lines of JSON, whose secret fields are known by themselves.
    lines = [] if value.startswith("{") else value.splitlines()
    lines = [line for line in lines if len(line) >= _SHORTEST_LINE and not line.startswith("-----")]
    return {
        spelling
        for text in (value, *lines)
        for spelling in (text, json.dumps(text)[1:-1], quote(text, safe="", errors="replace"))
    }


def _longest_first(spellings: Iterable[str]) -> list[str]:
    return sorted(set(spellings), key=lambda spelling: (-len(spelling), spelling))


def _encoded(spelling: str) -> bytes:
    return spelling.encode(errors="surrogateescape")
