"""Cancels and retries of the big run, in turn, by the real commands."""

from contextlib import suppress

from dispatch import UNFINISHED, StoreUnavailable
from dispatch.cli import output
from dispatch.store.moves import chunks


class BigMoves:
    def __init__(self, cluster, run, rng):
        self._cluster = cluster
        self._run = run
        self._rng = rng
        self._move = "retry"
        self._stage = []
        self._command = None
        self._is_doomed = False
        # How many commands were killed between two chunks of their move.
        self.cut_short = 0
        self.violations = []

    @property
    def is_busy(self):
        return self._command is not None

    def start(self, *, doomed=False):
        """Cancel the run or its widest stage, or else retry. A doomed command is killed after its first chunk."""
        if self.is_busy:
            return False
        self._move = "retry" if self._move == "cancel" else "cancel"
        self._stage = self._rng.choice([[], ["wide"]]) if self._move == "cancel" else []
        self._is_doomed = doomed
        self._start_command()
        return True

    def watch(self):
        with suppress(StoreUnavailable):
            if self.is_busy and self._command.poll() is not None:
                self._follow_up()
            elif self.is_busy and self._is_doomed and self._is_moving():
                self._cut_short()

    def _start_command(self):
        self._command = self._cluster.start(self._cluster.pooled_url, self._move, self._run.id, *self._stage)

    def _is_moving(self):
        with self._run._store.read() as connection:
            return chunks.is_moving(connection, self._run.id)

    def _cut_short(self):
        self._command.kill()
        self._command.wait()
        self._command = None
        self.cut_short += 1
        # Either a node finishes the move, or the opposite move meets it half done.
        if self._rng.random() < 0.5:
            self.start()

    def _follow_up(self):
        code = self._command.returncode
        if code == output.STORE_UNREACHABLE:
            self._start_command()
            return
        if code == output.DONE:
            self._check_effect()
        # A move is refused if its earlier try had made it, or if the cards have completed.
        elif code != output.BAD_INPUT:
            self.violations.append(f"crash: {self._move} exited with {code}")
        self._command = None

    def _check_effect(self):
        parent = self._stage[0] if self._stage else None
        for state in UNFINISHED if self._move == "cancel" else ("cancelled", "blocked"):
            for card in self._run.cards(parent=parent, state=state, limit=1, whole=False):
                self.violations.append(f"{self._move}: it exited 0, and {card.stage} is {state}")
