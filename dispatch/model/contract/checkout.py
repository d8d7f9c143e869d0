"""A git folder as the store keeps it. Runners import this: standard library only."""

import re
from dataclasses import dataclass, field
from typing import Any

_REFERENCE = re.compile(r"checkout:[0-9a-f]{64}")
_CREDENTIALS = re.compile(r"https?://[^/]*@|[\w+]+://[^/@]*:[^/]*@", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Checkout:
    """The state of a git folder. It has no config, hooks or remotes, so it can neither run nor leak anything."""

    # The commit that was pinned at submit, and the one that is checked out.
    base: str
    head: str
    # The tree that `git add --all` would stage. The diff leads from `base` to this.
    tree: str
    # The tree of the index, and the paths that `git add --intent-to-add` has put there besides.
    staged: str
    intended: list[str] = field(default_factory=list)
    # The ref that HEAD names, or None if it is detached.
    branch: str | None
    refs: dict[str, str]
    # The lines of the stash's log, which is the only place that names its older entries.
    stash: list[str] = field(default_factory=list)
    # The commits since `base`, oldest first, each as a short hash and a subject.
    commits: list[str] = field(default_factory=list)

    # The rest are references to blobs: the working files, now and at `base`,
    files: str
    base_files: str
    # the objects of `base` and its ancestors, and any others,
    history: str
    pack: str | None = None
    # and the diff, unless it is empty.
    diff: str | None = None


def is_checkout(value: Any) -> bool:
    """Whether a value is a reference to a git folder."""
    return isinstance(value, str) and bool(_REFERENCE.fullmatch(value))


def has_credentials(git_url: str) -> bool:
    """Over HTTP a user's name counts too, since a token is often written in its place."""
    return bool(_CREDENTIALS.match(git_url))


def is_git_url(location: str) -> bool:
    """Whether git takes it for a URL, such as git@host:repo, and not for a path."""
    return ":" in location.partition("/")[0]
