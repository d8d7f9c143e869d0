"""Every error that Dispatch raises on purpose."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Problem:
    """One thing wrong with an input: what, in which file, and where in it."""

    message: str
    file: str = ""
    place: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.place, self.message) if part)


class DispatchError(Exception):
    """The base of all errors that are reported without a traceback."""


class BadInput(DispatchError):
    """A file or an argument is wrong. `problems` lists everything that was found."""

    def __init__(self, *problems: Problem | str) -> None:
        # Roles that were made from one config report the same problem at the same place.
        self.problems = list(
            dict.fromkeys(Problem(each) if isinstance(each, str) else each for each in problems)
        )
        super().__init__("\n".join(map(str, self.problems)))


class NotFound(BadInput):
    """No run, card or plug-in has that name."""


class Refused(DispatchError):
    """The move is not legal in the present state. Nothing was changed."""


class Forbidden(Refused):
    """The move is not this person's to make."""


class StoreUnavailable(DispatchError):
    """The store cannot be reached, written or understood."""


class StoreGone(StoreUnavailable):
    """The store, or the home, has been moved or deleted. Waiting will not bring it back."""

    @classmethod
    def missing(cls, what: str) -> "StoreGone":
        return cls(f"{what} has been moved or deleted. If it was moved, go on from its new place.")


class Retryable(DispatchError):
    """Raise this from your own code for a temporary error of the infrastructure, such as a 429."""

    def __init__(self, message: str = "", retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class CodeFailed(DispatchError):
    """Code in a runner did not return: CODE_RAISED, RUNNER_CRASHED, TIMED_OUT or OUTPUT_INVALID."""

    def __init__(
        self,
        code: str,
        message: str,
        traceback: str = "",
        signal: int | None = None,
        out_of_memory: bool = False,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.traceback = traceback
        # The signal that ended a crashed runner, if one did.
        self.signal = signal
        # Whether it was ended for using more than its sandbox's `memory_mb`.
        self.out_of_memory = out_of_memory


# The next two are not Exceptions, so that an `except Exception` in an agent's loop lets them through.


class Interrupted(BaseException):
    """The call must end now: its card was cancelled, timed out, or belongs to another node."""


class BudgetExhausted(BaseException):
    """The run's budget is spent. The card waits, and the same call is made again once it is raised."""


def closest_name(name: str, known: Iterable[str]) -> str | None:
    matches = get_close_matches(name, known, n=1, cutoff=0.5)
    return matches[0] if matches else None


def listed(names: Sequence[str], most: int) -> str:
    """For a message: the first `most` names, and how many more there are."""
    shown = ", ".join(names[:most])
    more = len(names) - most
    return f"{shown} and {more:,} more" if more > 0 else shown


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """Word a failed look-up, with the nearest valid name."""
    names = sorted(known)
    message = f'unknown {kind} "{name}".'
    if nearest := closest_name(str(name), names):
        message += f' Did you mean "{nearest}"?'
    if names:
        message += f" Known: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
    return message


def check_choice(kind: str, value: object, known: Collection[str]) -> None:
    """Raises BadInput unless the value is known, or None."""
    if value is not None and value not in known:
        raise BadInput(unknown_name(kind, value, known))
