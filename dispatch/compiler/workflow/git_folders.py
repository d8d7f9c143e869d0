"""Reads `{git: ..., ref: ...}` among a stage's folders."""

from pathlib import Path

from dispatch.compiler.documents import GitFolder
from dispatch.compiler.workflow.drafts import File, Pending, Scope, Value
from dispatch.compiler.workflow.references import References
from dispatch.compiler.workflow.stage_files import StageFiles
from dispatch.model.contract.checkout import has_credentials, is_git_url
from dispatch.model.errors import BadInput
from dispatch.snapshots.git.pinning import GitSource
from dispatch.snapshots.snapshot import absolute


def git_source(
    written: GitFolder, references: References, scope: Scope
) -> tuple[GitSource, StageFiles] | None:
    """The repository, and where to look for it. None if a parameter that is pending decides that."""
    named = _known_at_submit("git", written.git, references)
    ref = _known_at_submit("ref", written.ref, references)
    if isinstance(ref, File):
        raise BadInput(f"ref: {written.ref} should be text, not a file")
    if isinstance(named, Pending):
        return None
    location = named.path if isinstance(named, File) else named.value
    if isinstance(location, str) and not is_git_url(location):
        location = absolute(location, scope.file.base)
    elif isinstance(location, str) and location != written.git and has_credentials(location):
        raise BadInput(
            f"{written.git} is stored with the run, so its URL cannot hold credentials. Use a credential helper."
        )
    if isinstance(ref, Pending):
        if isinstance(location, Path):
            raise BadInput(
                f"ref: {written.ref} comes at each start, when no folder is read. Name the repository by a URL."
            )
        return None
    source = GitSource(location, ref.value, written.depth, written.submodules is False, written.lfs is False)
    files = named.files or scope.files
    files.check_repository(source)
    return source, files


def _known_at_submit(key: str, text: str, references: References) -> Value | File | Pending:
    """A Value holds text."""
    if not text.startswith("parameters.") and not references.is_reference(text):
        return Value(text)
    match references.resolve(text):
        case File() as file:
            # Cards then do not get its path, which would differ from one machine to the next.
            file.is_rows_or_folder = True
            return file
        case Value(value=str()) as given if given.value:
            return given
        case Value():
            raise BadInput(f"{key}: {text} should be text that is not empty")
        case Pending() as pending:
            return pending
    raise BadInput(f"{key}: a commit is pinned at submit, when {text} is not known yet")
