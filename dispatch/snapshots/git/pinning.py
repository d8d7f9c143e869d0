"""Pins a commit of the user's repository at submit. Only its objects are taken, never its config or its address."""

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from dispatch.files.text import missing_file
from dispatch.model.contract.checkout import Checkout
from dispatch.model.errors import BadInput, listed, unknown_name
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts, history, working_files
from dispatch.snapshots.git.repository import GitFailed, Repository, git_output
from dispatch.snapshots.gitignore import without_hook_variables

# The branches have the same names whichever ref led to the commit, so that its reference is the same too.
_WORK_BRANCH = "refs/heads/work"
_BASE_BRANCH = "refs/heads/base"
_FULL_HASH = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
_SHOWN_PATHS = 5
# Git itself waits for a silent server for ever, and with it would a schedule or a request to the board.
_LISTING_SECONDS = 120
_FETCH_SECONDS = 1800


@dataclass(frozen=True)
class GitSource:
    # A path on this machine, or a URL.
    location: Path | str
    ref: str = "HEAD"
    depth: int | None = None
    # Whether the user has said that the checkout may lack these.
    skips_submodules: bool = False
    skips_lfs: bool = False


def pin(
    source: GitSource, put: folders.Put, vet: folders.Vet, shell: Mapping[str, str] = os.environ
) -> tuple[str, list[str]]:
    """Returns the reference, and warnings. It is fetched with the variables of `shell`."""
    with tempfile.TemporaryDirectory(prefix="dispatch-git-") as scratch:
        repository = Repository(Path(scratch, ".git"), Path(scratch))
        commit = _fetch(source, repository, shell)
        repository.run("read-tree", commit)
        index = repository.index()
        _refuse_what_is_elsewhere(source, repository, index)
        repository.run("checkout-index", "--all")
        files = _save_files(repository, index, put, vet)
        tree = repository.run("rev-parse", f"{commit}^{{tree}}")
        checkout = Checkout(
            base=commit,
            head=commit,
            tree=tree,
            staged=tree,
            branch=_WORK_BRANCH,
            refs={_BASE_BRANCH: commit, _WORK_BRANCH: commit},
            files=files,
            base_files=files,
            history=history.save(repository, commit, put, vet),
        )
    return checkouts.save(checkout, put), _warnings(source, commit)


def _fetch(source: GitSource, repository: Repository, shell: Mapping[str, str]) -> str:
    """Returns the commit."""
    if isinstance(source.location, Path):
        wanted = found = _resolve_here(source.location, source.ref)
    else:
        wanted, found = _resolve_remotely(source.location, source.ref, repository.work_tree, shell)
    repository.create(found)
    options = ["--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--update-shallow"]
    if source.depth:
        options.append(f"--depth={source.depth}")
    fetch = ["--git-dir=.git", "fetch", *options, "--", str(source.location), wanted]
    _users_git(repository.work_tree, *fetch, shell=shell, timeout=_FETCH_SECONDS)
    return repository.run("rev-parse", "--verify", "FETCH_HEAD^{commit}")


def _resolve_here(path: Path, ref: str) -> str:
    if not path.is_dir():
        raise BadInput(f"{path}: {'is not a folder' if path.exists() else missing_file(path)}")
    if inside := _users_git(path, "rev-parse", "--show-prefix"):
        top = _users_git(path, "rev-parse", "--show-toplevel")
        raise BadInput(f"{inside} is only a folder within the repository {top}. Name that.")
    try:
        return _users_git(path, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    except GitFailed:
        known = _users_git(path, "for-each-ref", "--format=%(refname:short)").split()
        raise BadInput(unknown_name("ref", ref, known) if known else f"{path} has no commit yet") from None


def _resolve_remotely(url: str, ref: str, cwd: Path, shell: Mapping[str, str]) -> tuple[str, str]:
    """What to fetch, and its hash."""
    if _FULL_HASH.fullmatch(ref):
        return ref, ref
    patterns = ["HEAD", "refs/heads/*", "refs/tags/*", ref]
    listing = _users_git(cwd, "ls-remote", "--", url, *patterns, shell=shell, timeout=_LISTING_SECONDS)
    hashes = {name: to for to, name in (line.split("\t") for line in listing.splitlines())}
    # This is the order in which git itself tries them.
    for name in (ref, f"refs/{ref}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
        if name in hashes:
            return name, hashes[name]
    known = [name.split("/", 2)[-1] for name in hashes if not name.endswith("^{}")]
    raise BadInput(f"{unknown_name('ref', ref, known)} With a URL, a commit needs its whole hash.")


def _refuse_what_is_elsewhere(source: GitSource, repository: Repository, index: dict[str, str]) -> None:
    submodules = [path for path, mode in index.items() if mode == working_files.SUBMODULE_MODE]
    if submodules and not source.skips_submodules:
        raise BadInput(
            f"it has submodules, which are not fetched: {listed(submodules, _SHOWN_PATHS)}."
            " To work with their folders empty, add submodules: false."
        )
    if not source.skips_lfs and (large := repository.paths("ls-files", "-z", ":(attr:filter=lfs)")):
        raise BadInput(
            f"it has files in Git LFS, which are not fetched: {listed(large, _SHOWN_PATHS)}."
            " To work with their pointers, add lfs: false."
        )


def _save_files(repository: Repository, index: dict[str, str], put: folders.Put, vet: folders.Vet) -> str:
    top = repository.work_tree
    entries = working_files.find(repository, index).entries
    return folders.pack_entries(
        top, iter(entries.items()), put, lambda file, chunks: vet(file.relative_to(top), chunks)
    )


def _warnings(source: GitSource, commit: str) -> list[str]:
    path = source.location
    if not isinstance(path, Path) or _users_git(path, "rev-parse", "--is-inside-work-tree") != "true":
        return []
    status = _users_git(path, "--no-optional-locks", "status", "--porcelain=v2", "--branch").splitlines()
    if f"# branch.oid {commit}" not in status:
        return []
    # Each entry's path comes after this many fields.
    fields_by_kind = {"1": 8, "2": 9, "u": 10, "?": 1}
    changed = [line.split(" ", fields_by_kind[line[0]])[-1] for line in status if line[0] in fields_by_kind]
    if not changed:
        return []
    return [
        f"cards get the commit {commit:.12}, without what is not committed: {listed(changed, _SHOWN_PATHS)}"
    ]


def _users_git(
    cwd: Path, *arguments: str, shell: Mapping[str, str] = os.environ, timeout: float | None = None
) -> str:
    """With the user's own settings, which hold their credentials, proxies and certificates."""
    env = without_hook_variables(shell)
    without_hooks = ["-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        with git_output(without_hooks, cwd=cwd, env=env, timeout=timeout) as output:
            return os.fsdecode(output.read()).removesuffix("\n")
    except GitFailed as error:
        raise GitFailed(_USER_IN_URL.sub("", str(error))) from None
