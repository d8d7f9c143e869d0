"""A card's `when`, and a group's `result`."""

from typing import Any

from dispatch.fleet.calls.call import Call
from dispatch.model.contract.outcomes import Completed, Failed
from dispatch.model.errors import BadInput
from dispatch.model.workflow.spec import Expression
from dispatch.model.workflow.takes import UnknownValue, placeholder
from dispatch.store.dataflow.inputs import Source, TakenValues
from dispatch.store.moves.endings import Condition

_UNKNOWN = UnknownValue()


def condition(call: Call) -> Condition | Failed:
    when = call.lease.spec["when"]
    try:
        value = _evaluate(call, when, is_condition=True)
    except BadInput as error:
        return _failure("when", when, str(error))
    # Without `allow_synthesized`, live work is refused as it begins.
    if value is _UNKNOWN and call.lease.mode == "live" and call.prepared.role.allow_synthesized:
        return _failure("when", when, "it needs what a mock could not know. Give the mock a fixture.")
    # A rehearsal that cannot know takes the stage, so that it shows all that may run.
    return Condition(value is _UNKNOWN or bool(value), when["text"])


def with_result(call: Call, outcome: Completed) -> Completed | Failed:
    """A group's outcome, with the value of its `result` as the output."""
    result = call.lease.spec["group"]["result"]
    try:
        value = _evaluate(call, result)
    except BadInput as error:
        return _failure("result", result, str(error))
    if value is _UNKNOWN:
        value = placeholder(call.lease.path, "output")
    return Completed(outcome.summary, value, synthesized="synthesized_below" in call.lease.spec)


def _evaluate(call: Call, expression: Expression, *, is_condition: bool = False) -> Any:
    # Jinja takes long to load, and most runs have no expression.
    from dispatch.model.workflow import expressions

    names, is_made_up = call.read_taken(lambda source: _names(source, call, expression))
    try:
        if isinstance(names.get("item"), UnknownValue):
            raise expressions.DependsOnUnknown
        return expressions.evaluate(
            expression.get("code", expression["text"]), names, is_condition=is_condition
        )
    except expressions.DependsOnUnknown:
        return _UNKNOWN
    except expressions.MissingKey:
        if is_made_up:
            return _UNKNOWN
        raise


def _names(source: Source, call: Call, expression: Expression) -> tuple[dict[str, Any], bool]:
    """What the expression can refer to, and whether a mock made any of it up."""
    taken = TakenValues(source, call.lease.run_id, call.lease.spec, strict=True)
    names: dict[str, Any] = {"parameters": taken.parameters()}
    for reference, value in taken.of(expression["takes"]).items():
        stage, _, part = reference.partition(".")
        names[stage] = names.get(stage, {}) | {part: value} if part else value
    return names, any(result and result.source == "synthesized" for result in taken.results.values())


def _failure(key: str, expression: Expression, cause: str) -> Failed:
    return Failed("EXPRESSION_FAILED", f'{key} "{expression["text"]}": {cause}')
