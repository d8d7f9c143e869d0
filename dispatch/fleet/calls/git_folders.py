"""The git folders of one call: which paths are checkouts, and how they are handed back."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.checkout import Checkout, is_checkout
from dispatch.model.contract.outcomes import Failed
from dispatch.model.errors import BadInput, Interrupted, listed
from dispatch.runner.sandbox import exchange
from dispatch.snapshots import folders
from dispatch.snapshots.git import checkouts
from dispatch.snapshots.git.handing_back import hand_back
from dispatch.snapshots.git.rescuing import rescue
from dispatch.store.blobs import stream_blob

_SHOWN_PATHS = 10
# It is not the folder's own name, so that no later stage takes it for a result.
_ARTIFACT = "unfinished"


def origin_of(call: Call, path: Path, handed: Collection[str]) -> str | None:
    """The git folder that this path is a checkout of, or a copy of one. None for any other path."""
    fetched = {Path(place).resolve(): each for (each, _), place in call.fetched.items() if is_checkout(each)}
    if not fetched and not any(map(is_checkout, handed)):
        return None
    if reference := fetched.get(path.resolve()):
        return reference
    # The card can write this file, so it only chooses among the git folders that the card was given.
    file = path / ".git" / checkouts.ORIGIN_FILE
    if not file.is_file():
        return None
    with file.open(errors="replace") as content:
        named = content.read(100)
    return named if is_checkout(named) and named in (*handed, *fetched.values()) else None


def save(call: Call, path: Path, origin: str, get: folders.Get, put: folders.Put) -> str:
    # If it is a copy that a worker made, and is refused, `with_unfinished_work` must find it too.
    if str(path) not in call.fetched.values():
        call.fetched[origin, str(path)] = str(path)
    given = checkouts.read(origin, get)
    if call.prepared.sandboxes:
        _restore_pinned_links(path, given, get)
    vet = folders.refusing_secrets(call.scrubber)
    try:
        reference, left_out = hand_back(path, given, get, put, vet, call.prepared.pool.scratch)
    except BadInput as error:
        raise BadInput(f"a git folder cannot be handed back: {error}") from None
    if left_out:
        call.log.write(f"not handed back, as git ignores them: {listed(left_out, _SHOWN_PATHS)}\n")
    call.handed_back.add(path.resolve())
    return reference


def with_unfinished_work(call: Call, failure: Failed) -> Failed:
    """The failure, with an artifact for each checkout that the card changed and did not hand back."""
    # What a check's tests leave lying around is nobody's work.
    if "checks" in call.lease.spec.get("stage", {}):
        return failure
    artifacts = dict(failure.artifacts)
    for (origin, _), place in list(call.fetched.items()):
        path = Path(place)
        if not is_checkout(origin) or path.resolve() in call.handed_back or not _is_plain_folder(path):
            continue
        try:
            reference = call.save_blobs(partial(_save_or_rescue, call, path, origin))
        except (Exception, Interrupted) as error:
            # The card's own failure must still be reported.
            call.log.write(f"the work in a git folder could not be kept: {error}\n")
            continue
        if reference != origin:
            names = (_ARTIFACT if number == 1 else f"{_ARTIFACT}-{number}" for number in count(1))
            artifacts[next(name for name in names if name not in artifacts)] = reference
    return replace(failure, artifacts=artifacts)


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _save_or_rescue(call: Call, path: Path, origin: str, put: folders.Put) -> str:
    get = partial(stream_blob, call.node.store)
    with suppress(BadInput):
        return save(call, path, origin, get, put)
    reference, lacking = rescue(path, origin, get, put, call.scrubber.fresh(), call.prepared.pool.scratch)
    if lacking:
        call.log.write(f"the work in a git folder is kept without: {listed(lacking, _SHOWN_PATHS)}\n")
    return reference


def _restore_pinned_links(folder: Path, given: Checkout, get: folders.Get) -> None:
    """Links that lead out of a sandbox have been rewritten, which is no change that the card made."""
    for name, entry in folders.manifest_of(given.base_files, get).items():
        link = folder / name
        if (
            "link" in entry
            and link.is_symlink()
            and link.readlink() == exchange.confined(link, entry["link"])
        ):
            link.unlink()
            link.symlink_to(entry["link"])
