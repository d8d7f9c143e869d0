"""Which keys a stage of each kind may have."""

from collections.abc import Iterator
from typing import Any

from dispatch.compiler.documents import EvidenceContract
from dispatch.compiler.workflow.drafts import StageDraft
from dispatch.model.wording.keys import advice_on, misspelling_of
from dispatch.validation import Findings, Place

# A message, and its place within the stage.
_Problems = Iterator[tuple[str, Place]]

_GROUP_KEYS = {"stages", "workflow", "with", "result"}
_KEYS_BY_TYPE = {
    "task": {"role", "params", "for_each", "revise", *_GROUP_KEYS},
    "human_gate": {"prompt", "approvers", "choose", "revise"},
    "report": {"output"},
}
_TYPED_KEYS = set().union(*_KEYS_BY_TYPE.values())
_NOT_FOR_GROUPS = ("role", "params", "inputs", "folders", "retry", "deadline_ms", "revise")


def problems_with_keys(draft: StageDraft, content: dict[str, Any], findings: Findings) -> _Problems:
    stage = draft.document
    # If the type is faulty, it has been replaced by the default, and the keys cannot be checked against it.
    if content.get("type", "task") == stage.type:
        for key in sorted(content.keys() & (_TYPED_KEYS - _KEYS_BY_TYPE[stage.type])):
            yield f"does not apply to a stage of type {stage.type}", (key,)
        if stage.type == "task":
            is_group = "stages" in content or "workflow" in content
            yield from _problems_of_group(content) if is_group else _problems_of_task(content)
    if stage.revise and stage.on_failure == "continue":
        message = "would pass on a try that was rejected. Put the loop in a group, and let that continue."
        yield message, ("on_failure",)
    if stage.type == "report" and draft.fan_out():
        yield "a report is of the whole run, so it cannot be inside a for_each", ("type",)
    yield from _problems_of_params(stage.params)
    if (contract := stage.params.get("evidence_contract")) is not None:
        place = (*draft.place, "params", "evidence_contract")
        findings.validate(EvidenceContract, contract, file=draft.scope.file.label, place=place)


def _problems_of_task(content: dict[str, Any]) -> _Problems:
    # A misspelt key has been reported already.
    if not any(misspelling_of(str(key), ["role", "stages", "workflow"]) for key in content):
        yield "is required: a task needs a role from the runtime map", ("role",)
    if "with" in content:
        yield 'gives parameters to a "workflow". A task takes "params" and "inputs".', ("with",)
    if "result" in content:
        yield 'is the output of a group, so it needs "stages" or "workflow"', ("result",)


def _problems_of_group(content: dict[str, Any]) -> _Problems:
    if "stages" in content and "workflow" in content:
        yield 'a group has either "stages" or a "workflow"', ("stages",)
    elif "with" in content and "workflow" not in content:
        yield 'gives parameters to a "workflow". These stages can refer to outer ones themselves.', ("with",)
    for key in _NOT_FOR_GROUPS:
        if key in content:
            yield "does not apply to a group. Put it on the group's stages.", (key,)


def _problems_of_params(params: dict[str, Any]) -> _Problems:
    for key, value in params.items():
        if advice := _misplaced_in_params(key, value):
            message = f"has no effect in params. {advice} To hand the card this value, put it under inputs."
            yield message, ("params", key)
    for known in ("instruction", "evidence_contract"):
        if known in params:
            continue
        for key in params:
            if abs(len(key) - len(known)) < 3 and misspelling_of(key, [known]):
                yield f'unknown key "{key}". Did you mean "{known}"?', ("params", key)
    if not isinstance(params.get("instruction"), str | None):
        yield "should be text", ("params", "instruction")


def _misplaced_in_params(key: str, value: Any) -> str | None:
    """Params are free-form, so this knows only settings whose loss would cost money or skip a person."""
    asks_for_rehearsal = key == "mode" and value in ("dry-run", "dry_run", "mock")
    if asks_for_rehearsal or key in ("budget_usd", "requires_approval"):
        return advice_on(key)
    if key in ("depends_on", "for_each", "revise", "deadline_ms"):
        return 'It belongs beside "params".'
    return None
