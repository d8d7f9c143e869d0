"""What a reference or an expression in a stage refers to: a stage's result, a parameter or the item."""

from collections.abc import Mapping
from typing import Any

from dispatch.compiler.workflow.drafts import Binding, File, Pending, Scope, StageDraft, Taken, Value
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.workflow.spec import Expression, Takes
from dispatch.model.workflow.takes import ERRORS, PARTS, InputMissing, part_in

# An id has at most 100 characters, so its dots split it into no more words than this.
_MOST_WORDS_IN_ID = 101


class AlreadyReported(Exception):
    """The reference is to a parameter that has a problem of its own."""


class References:
    """As one stage sees them. Unless `own_item`, "item" is not that of the stage's own `for_each`."""

    def __init__(
        self, draft: StageDraft, *, own_item: bool = True, stages: Mapping[str, StageDraft] | None = None
    ) -> None:
        self._draft = draft
        self._own_item = own_item
        self._stages = draft.scope.visible if stages is None else stages

    def is_reference(self, text: str) -> bool:
        """Whether a text that may also be literal is surely meant as a reference."""
        stage, words = self._split(text)
        if stage:
            return bool(words) and words[0] in _parts_of(stage)
        if words[0] == "parameters":
            return len(words) > 1 and words[1] in self._draft.scope.parameters
        return words[0] == "item" and len(words) > 1 and self._draft.scope.owner is not None

    def resolve(self, text: str) -> Binding:
        """Raises BadInput or AlreadyReported."""
        stage, words = self._split(text)
        # A stage may be called "parameters" or "item". A reference to a part of its result then means that stage.
        if stage and (stage.document.id not in ("parameters", "item") or not words or words[0] in PARTS):
            return self._of_stage(stage, words or ["output"])
        first, *keys = text.split(".")
        if first == "parameters" and keys:
            return self._of_parameter(keys[0], keys[1:])
        if first == "item":
            return self._of_item(keys)
        raise BadInput(f"{self.unknown_stage(first)} For literal text, write {{value: ...}}.")

    def take(self, taken: Taken) -> list[str]:
        return self._draft.take(taken, own=self._own_item)

    def expression(self, text: str) -> tuple[Expression, list[str]]:
        """The expression, and the parameters that it names. Raises BadInput or AlreadyReported."""
        # Jinja takes long to load, and most workflows have no expression.
        from dispatch.model.workflow import expressions

        code = expressions.as_code(text, self._stages)
        ids = {expressions.as_identifier(stage_id): stage_id for stage_id in self._stages}
        takes: Takes = {}
        parameters = []
        for name, key in expressions.references_in(code):
            stage = self._stages.get(ids.get(name, ""))
            if stage and (name not in ("parameters", "item") or key in PARTS):
                if key is None:
                    raise BadInput(f'"{ids[name]}" is a stage. For its result, write {ids[name]}.output')
                takes[f"{name}.{key}"] = self.take(self._of_stage(stage, [key]))
            elif name == "parameters" and key:
                self._of_parameter(key, [])
                parameters.append(key)
            elif name == "item":
                takes["item"] = self.take(Taken(self._of_item([key] if key else []).source, "item"))
            else:
                raise BadInput(self._unknown_in_expression(name))
        if "item" in takes and any(reference.startswith("item.") for reference in takes):
            raise BadInput('uses "item" both for the item and for the stage of that name. Rename the stage.')
        expression = Expression(text=text, takes=takes)
        if code != text:
            expression["code"] = code
        return expression, parameters

    def unknown_stage(self, stage_id: str) -> str:
        for stage in self._stages.values():
            inner = next((each for each in stage.with_inner() if each.document.id == stage_id), None)
            if inner and inner.scope.owner:
                return f'"{stage_id}" is inside the group "{stage.document.id}". Use that group\'s output.'
        return unknown_name("stage", stage_id, self._stages)

    def _unknown_in_expression(self, name: str) -> str:
        if name in self._draft.scope.parameters:
            return f'"{name}" is a parameter. Write parameters.{name}'
        if name == "parameters":
            return "name one parameter, as in parameters.NAME"
        return f"{self.unknown_stage(name)} Text needs quotes."

    def _split(self, text: str) -> tuple[StageDraft | None, list[str]]:
        """The stage that a text starts with, and the words after it. An id may itself hold dots."""
        words = text.split(".")
        for length in range(min(len(words), _MOST_WORDS_IN_ID), 0, -1):
            if stage := self._stages.get(".".join(words[:length])):
                return stage, words[length:]
        return None, words

    def _of_stage(self, stage: StageDraft, words: list[str]) -> Taken:
        stage_id = stage.document.id
        if words[0] == ERRORS and not stage.may_have_errors:
            raise BadInput(f'"{stage_id}" has no errors to list, unless it has on_failure: continue')
        if words[0] not in _parts_of(stage):
            raise BadInput(unknown_name("part of a result", words[0], _parts_of(stage)))
        if words[0] == "summary" and words[1:]:
            raise BadInput(f"a summary is text, and has no keys. Those are under {stage_id}.output")
        if stage.inner:
            _check_part_of_group(stage, stage.inner, words)
        return Taken(stage, ".".join(words))

    def _of_parameter(self, name: str, keys: list[str]) -> Binding:
        parameters = self._draft.scope.parameters
        if name not in parameters:
            raise BadInput(unknown_name("parameter", name, parameters))
        match parameters[name]:
            case None:
                raise AlreadyReported
            case Taken(source=source, part=part):
                return Taken(source, ".".join([part, *keys]))
            case File() as file if not keys:
                return file
            case File():
                raise BadInput(f"parameters.{name} is a file, and has no keys")
            case Value(value=value, files=files):
                return Value(_key_of(value, name, keys), files)
            case Pending() as pending:
                return pending
        raise AssertionError(name)

    def _of_item(self, keys: list[str]) -> Taken:
        fan_out = self._draft.fan_out(own=self._own_item)
        if fan_out is None:
            raise BadInput(
                'there is no "item" here: that needs a for_each, on this stage or on a group around it'
            )
        if keys and fan_out.item_keys is not None and keys[0] not in fan_out.item_keys:
            raise BadInput(f"item: {unknown_name('key', keys[0], fan_out.item_keys)}")
        return Taken(fan_out, ".".join(["item", *keys]))


def _parts_of(stage: StageDraft) -> tuple[str, ...]:
    return (*PARTS, ERRORS) if stage.may_have_errors else PARTS


def _check_part_of_group(stage: StageDraft, inner: Scope, words: list[str]) -> None:
    if words[0] == "artifacts":
        raise BadInput(
            f'"{stage.document.id}" is a group, and has no artifacts of its own. Put them in its output,'
            ' as with result: "STAGE.artifacts.NAME"'
        )
    is_by_id = stage.document.result is None and not stage.fans_out
    if is_by_id and words[0] == "output" and words[1:] and words[1] not in inner.stages:
        raise BadInput(f"{stage.document.id}.output: {unknown_name('stage', words[1], inner.stages)}")


def _key_of(value: Any, name: str, keys: list[str]) -> Any:
    try:
        return part_in(value, "parameters", ".".join([name, *keys]))
    except InputMissing as error:
        raise BadInput(str(error)) from None
