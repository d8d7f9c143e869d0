"""What a proposer answered, made into a folder."""

from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from dispatch import BadInput, Context, Result, parse
from workers.base.answers import objects_in
from workers.meta_harness.refine.candidates import folders
from workers.meta_harness.refine.planning.plan import Variant
from workers.pipelines.adapters.manifest import read_adapter

# The folder that a proposer is handed to edit, and the artifact as which it hands it back.
CANDIDATE = "candidate"
_CHANGES = {"prompt": str, "files": dict, "params": dict}


class Proposal(BaseModel):
    """Changes to the parent. A file whose text is None is deleted."""

    model_config = ConfigDict(extra="forbid")

    prompt: str | None = None
    files: dict[str, str | None] = {}
    params: dict[str, Any] = {}
    note: str = ""


class ProposerAnswer(NamedTuple):
    # A folder to start from in place of the parent's: a variant's path, or the reference of what a role edited.
    folder: Path | str | None
    # A Proposal as it was written, which has not been checked.
    written: Any


def answer_of(variant: Variant) -> ProposerAnswer:
    note = variant.note or (variant.adapter.name if variant.adapter else "")
    return ProposerAnswer(variant.adapter, {"prompt": variant.prompt, "params": variant.params, "note": note})


def answers_in(result: Result) -> list[ProposerAnswer]:
    """Any role's result: a list of proposals, one proposal, or the folder that it edited."""
    if result.source == "synthesized":
        made_up = {"prompt": f"A synthesized proposal of {result.path}.\n", "note": result.summary}
        return [ProposerAnswer(None, made_up)]
    edited = result.artifacts.get(CANDIDATE)
    for said in objects_in(result.output):
        if isinstance(said.get("proposals"), list):
            return [ProposerAnswer(edited, each) for each in said["proposals"]]
        # The types matter: an agent that lists the `files` it has edited is not proposing that list.
        changes = {key: said[key] for key, kind in _CHANGES.items() if isinstance(said.get(key), kind)}
        if changes:
            note = str(said.get("note") or said.get("summary") or "")
            return [ProposerAnswer(edited, changes | {"note": note})]
    return [ProposerAnswer(edited, {"note": result.summary})]


def read_proposal(written: Any) -> Proposal:
    """Text alone is the new prompt. Raises BadInput."""
    return parse(Proposal, {"prompt": written} if isinstance(written, str) else written)


def apply_proposal(card: Context, proposal: Proposal, adapter: Path | str | None) -> Path:
    """A copy of the adapter with the proposal's changes. Raises BadInput."""
    folder = folders.copy_of(card, adapter)
    files = dict(proposal.files)
    if proposal.prompt is not None:
        files[read_adapter(folder).context_file.name] = proposal.prompt
    for name, text in files.items():
        if PurePosixPath(name).is_absolute() or ".." in name.replace("\\", "/").split("/"):
            raise BadInput(f"{name!r:.100} is outside the adapter")
        try:
            if text is None:
                (folder / name).unlink(missing_ok=True)
            elif not _holds(folder / name, text):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(text, "utf-8")
        except (OSError, ValueError) as error:
            raise BadInput(f"{name!r:.100} cannot be written: {getattr(error, 'strerror', error)}") from None
    return folder


def _holds(file: Path, text: str) -> bool:
    """Text that comes back without its byte order mark or with other line ends has not been changed."""
    return file.is_file() and file.read_text("utf-8-sig", "replace") == text
