"""Stores a checkout that a card has worked in.

A model may have written anything in its .git, so git is never run there. The refs, the index and the new objects are
copied to a repository of ours, and all else is worked out in that.
"""

import os
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from dispatch.files.text import chunks_of, read_chunks
from dispatch.model.contract.checkout import Checkout
from dispatch.model.errors import BadInput, Problem
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts, history, working_files
from dispatch.snapshots.git.repository import GitFailed, Repository, lines

_STASH_LOG = "logs/refs/stash"
_COPIED = ("HEAD", "packed-refs", "refs/", "index", "sharedindex.", "info/exclude", _STASH_LOG)
# By the path in .git that shows it, what cannot be restored elsewhere.
_REFUSED = {
    "MERGE_HEAD": "is in the middle of a merge",
    "CHERRY_PICK_HEAD": "is in the middle of a cherry-pick",
    "REVERT_HEAD": "is in the middle of a revert",
    "rebase-merge": "is in the middle of a rebase",
    "rebase-apply": "is in the middle of a rebase or of git am",
    "info/sparse-checkout": "has been made a sparse checkout",
    "objects/info/alternates": "borrows objects from another repository",
}
_LISTED_COMMITS = 200


def hand_back(
    folder: Path, given: Checkout, get: folders.Get, put: folders.Put, vet: folders.Vet, scratch: Path
) -> tuple[str, list[str]]:
    """Returns the reference, and the paths that were left out. `vet` may refuse content, but not change it."""
    with tempfile.TemporaryDirectory(prefix="git-", dir=scratch) as private:
        repository = Repository(Path(private, "ours.git"), folder)
        history.load(given.history, get, repository)
        checkout = _take_state(repository, given)
        index = repository.index()
        # The card's index may say that a changed file need not be looked at. A new one has no such flags.
        (repository.git_dir / "index").unlink(missing_ok=True)
        repository.run("read-tree", checkout.staged)
        found = working_files.find(repository, index)
        refuse_outward_links(found, folder, given, get)
        for name, why in found.refused.items():
            raise BadInput(Problem(why, name))
        folders.check_sizes(found.entries.values())
        checkout = replace(checkout, tree=_tree_of(found, index, repository))
        checkout = replace(checkout, tree=_without_conversions(checkout, found, get, repository))
        for _ in vet(Path("the names of its refs"), lines([*checkout.refs, *checkout.stash])):
            pass
        pack = _save_new_objects(checkout, repository, put, vet)
        files = _save_files(found, folder, given, get, put, vet)
        checkout = replace(checkout, pack=pack, files=files, diff=_save_diff(checkout, repository, put))
        return checkouts.save(checkout, put), found.left_out


def _take_state(repository: Repository, given: Checkout) -> Checkout:
    """Bring the card's refs, index and objects into our repository."""
    theirs = repository.work_tree / ".git"
    _copy_plain_files(theirs, repository.git_dir)
    alternates = repository.git_dir / "objects" / "info" / "alternates"
    alternates.write_bytes(b"".join(lines([str(theirs / "objects")])))
    checkout = _read_state(repository, given)
    pack = repository.write_pack(_new_revisions(checkout, [checkout.staged]))
    # From here on, only objects whose hashes git has checked are seen, so the diff cannot be forged.
    alternates.unlink()
    repository.add_pack(read_chunks(pack))
    log = ["log", "--reverse", f"--max-count={_LISTED_COMMITS}", "--format=%h %s", "--abbrev=12"]
    commits = repository.run(*log, f"{checkout.base}..{checkout.head}", "--").splitlines()
    return replace(checkout, commits=[os.fsencode(each).decode(errors="replace") for each in commits])


def _copy_plain_files(theirs: Path, ours: Path) -> None:
    names = list(files_in(theirs))
    for name, why in _REFUSED.items():
        if os.path.lexists(theirs / name):
            raise BadInput(f"it {why}")
    for name in names:
        # A git that was killed leaves its lock behind.
        if name.startswith(_COPIED) and not name.endswith(".lock"):
            (ours / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(theirs / name, ours / name)


def files_in(git_dir: Path) -> Iterator[str]:
    """A link among those that we read could lead to any of the node's files, and a pipe would never end."""
    if git_dir.is_symlink() or not git_dir.is_dir():
        raise BadInput("its .git folder is gone")
    for above, inner_folders, files in os.walk(git_dir):
        for path in (Path(above, each) for each in [*inner_folders, *files]):
            name = path.relative_to(git_dir).as_posix()
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode):
                yield name
            elif not stat.S_ISDIR(mode) and name.startswith(("objects", "refs", *_COPIED)):
                raise BadInput(f".git/{name} is not a plain file or folder")


def _read_state(repository: Repository, given: Checkout) -> Checkout:
    try:
        head = repository.run("rev-parse", "--verify", "--quiet", "HEAD^{commit}")
    except GitFailed:
        raise BadInput("its HEAD names no commit") from None
    if repository.run("ls-files", "--unmerged"):
        raise BadInput("it has conflicts that are not resolved")
    refs = repository.run("for-each-ref", "--format=%(refname) %(objectname)").split("\n")
    staged = repository.run("write-tree")
    in_tree = set(repository.paths("ls-tree", "-r", "--name-only", "-z", staged))
    stash_log = repository.git_dir / _STASH_LOG
    return replace(
        given,
        head=head,
        branch=repository.run("symbolic-ref", "--quiet", "HEAD", good_codes=(0, 1)) or None,
        refs=dict(line.split(" ") for line in refs if line),
        staged=staged,
        intended=[
            path
            for path in repository.index()
            if path not in in_tree and os.path.lexists(repository.work_tree / path)
        ],
        stash=list(map(os.fsdecode, stash_log.read_bytes().splitlines())) if stash_log.exists() else [],
    )


def _new_revisions(checkout: Checkout, trees: Collection[str]) -> list[str]:
    """What the checkout has beyond the pinned history."""
    # A line of a ref's log starts with the old commit and the new one.
    stashed = [commit for line in checkout.stash for commit in line.split()[1:2]]
    tips = sorted({checkout.head, *checkout.refs.values(), *stashed, *trees})
    return [*tips, f"^{checkout.base}", f"^{checkout.base}^{{tree}}"]


def refuse_outward_links(
    found: working_files.WorkingFiles, folder: Path, given: Checkout, get: folders.Get
) -> None:
    """As in any folder, a link may not lead out, unless the pinned commit has it so."""
    pinned = folders.manifest_of(given.base_files, get)
    for name, entry in list(found.entries.items()):
        if not isinstance(entry, folders.Symlink) or pinned.get(name) == {"link": entry.target}:
            continue
        if Path(entry.target).is_absolute() or folders.link_within(folder / name, folder) is None:
            message = f"is a link to {entry.target}. Only a relative link within the checkout can be kept."
            found.refused[name] = message
            del found.entries[name]


def _save_files(
    found: working_files.WorkingFiles,
    folder: Path,
    given: Checkout,
    get: folders.Get,
    put: folders.Put,
    vet: folders.Vet,
) -> str:
    pinned = set(folders.files_in(b"".join(get(given.base_files))).values())

    def put_if_new(reference: str, chunks: folders.Chunks) -> None:
        if reference not in pinned:
            put(reference, vet(Path("a changed file"), chunks))

    return folders.pack_entries(folder, iter(found.entries.items()), put_if_new, lambda _, chunks: chunks)


def _tree_of(found: working_files.WorkingFiles, index: dict[str, str], repository: Repository) -> str:
    """`git add --all` would do, but it runs git in nested repositories, with their config."""
    files = {
        name for name, entry in found.entries.items() if isinstance(entry, folders.Symlink) or entry.is_file()
    }
    submodules = {name for name in found.entries if index.get(name) == working_files.SUBMODULE_MODE}
    gone = index.keys() - files - submodules
    repository.run("update-index", "--force-remove", "-z", "--stdin", stdin=lines(gone, "\0"))
    repository.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=lines(sorted(files), "\0"))
    return repository.run("write-tree")


def _without_conversions(
    checkout: Checkout, found: working_files.WorkingFiles, get: folders.Get, repository: Repository
) -> str:
    """The tree, with each file that nobody touched as it was pinned.

    Git converts what it adds, as .gitattributes says. So a file that was committed with CRLF before there was such a
    rule would change, and be pushed as part of the patch.
    """
    changed_since = partial(repository.paths, "diff-tree", "-r", "--name-only", "-z")
    unstaged = set(changed_since("--diff-filter=M", checkout.staged, checkout.tree))
    suspects = unstaged - set(changed_since(checkout.base, checkout.staged))
    pinned = folders.manifest_of(checkout.base_files, get)
    untouched = {name for name in suspects if folders.describe(found.entries[name]) == pinned.get(name)}
    if not untouched:
        return checkout.tree
    listing = repository.paths("ls-tree", "-r", "-z", checkout.base)
    as_pinned = [line for line in listing if line.partition("\t")[2] in untouched]
    repository.run("update-index", "-z", "--index-info", stdin=lines(as_pinned, "\0"))
    return repository.run("write-tree")


def _save_new_objects(
    checkout: Checkout, repository: Repository, put: folders.Put, vet: folders.Vet
) -> str | None:
    revisions = _new_revisions(checkout, [checkout.staged, checkout.tree])
    if not repository.vet_objects(revisions, vet):
        return None
    return folders.pack_chunks(read_chunks(repository.write_pack(revisions)), put)


def _save_diff(checkout: Checkout, repository: Repository, put: folders.Put) -> str | None:
    if checkout.tree == repository.run("rev-parse", f"{checkout.base}^{{tree}}"):
        return None
    # A .gitattributes could call any file binary, which would hide its changes from a reviewer.
    (repository.git_dir / "info").mkdir(exist_ok=True)
    (repository.git_dir / "info" / "attributes").write_text("* !diff\n")
    options = ["--patch", "--find-renames", "--abbrev=12", "--ignore-submodules=none"]
    with repository.output(
        "-c", "core.quotePath=false", "diff-tree", *options, checkout.base, checkout.tree
    ) as diff:
        return folders.pack_chunks(chunks_of(diff), put)
