"""Prompts as sandboxed Jinja, rendered once, so that what they are given stays text.

A template is users' code, and may loop for ever or fill the memory, so it is rendered in a runner.
"""

import json
import resource
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self, TypedDict

import psutil
from jinja2 import (
    ChainableUndefined,
    StrictUndefined,
    Template,
    TemplateSyntaxError,
    Undefined,
    meta,
    nodes,
    pass_context,
)
from jinja2.exceptions import SecurityError, UndefinedError
from jinja2.runtime import Context as JinjaContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from dispatch import BadInput, CodeFailed, Context, Problem, RunnerFunction, unknown_name
from dispatch.files import read_text

# Every template has these, from its card.
CARD_VARIABLES = ("inputs", "item", "parameters")
_LIMIT = 1024 * 1024
_RENDER_SECONDS = 10
_RENDER_MEGABYTES = 256
# These filters make text of what they are given, and so would spell a null as "None".
_TEXT_FILTERS = (
    *("capitalize", "center", "e", "escape", "indent", "join", "lower", "replace", "string"),
    *("striptags", "title", "trim", "truncate", "upper", "wordwrap"),
)


class RenderRequest(TypedDict):
    source: str
    variables: Mapping[str, Any]
    optional_inputs: list[str]


_RENDER = RunnerFunction[RenderRequest, str]("workers.llm.templates:render_in_runner")


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def getattr(self, obj: Any, attribute: str) -> Any:
        # In a placeholder, `.title` is a key and not the method of strings.
        return obj[attribute] if isinstance(obj, _Placeholder) else super().getattr(obj, attribute)

    def call_binop(self, context: JinjaContext, operator: str, left: Any, right: Any) -> Any:
        # One expression could otherwise take all of a machine's memory.
        if operator == "**":
            raise SecurityError("** is not available in a template")
        for repeated, times in ((left, right), (right, left)):
            if isinstance(repeated, str | list | tuple) and isinstance(times, int):
                _refuse_beyond_limit(len(repeated) * times)
        return super().call_binop(context, operator, left, right)


class _KeysBeforeMethods(NodeTransformer):
    """Jinja reads `order.items` as the method of a dict. Unless it is called, the key is meant."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        return nodes.Getitem(self.visit(node.node), nodes.Const(node.attr), node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        method = node.node
        self.generic_visit(node)
        if isinstance(method, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, method.attr, method.ctx, lineno=method.lineno)
        return node


class _NullsAsEmptyText(NodeTransformer):
    """Only where a value becomes text, so that `is none` and `tojson` still see the null."""

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        self.generic_visit(node)
        node.nodes = [self._wrapped(part) for part in node.nodes]
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.node and node.name in _TEXT_FILTERS:
            node.node = self._wrapped(node.node)
        return node

    def _wrapped(self, value: nodes.Expr) -> nodes.Filter:
        return nodes.Filter(value, "without_nulls", [], [], None, None, lineno=value.lineno)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, list | Iterator):
        return ["" if each is None else each for each in value]
    return "" if value is None else value


class _Placeholder(str):
    """Stands for a result that a rehearsal does not have, and for any part of it."""

    def __getitem__(self, key: Any) -> str:
        return self if isinstance(key, slice) else _Placeholder(f"{self.removesuffix('>')}.{key}>")

    def __iter__(self) -> Iterator[str]:
        yield self[0]

    def __call__(self, *_: Any, **__: Any) -> str:
        return self


def _with_placeholders(value: Any) -> Any:
    """In a mock, a template can reach into synthesized evidence for parts that only real evidence has."""
    if not isinstance(value, dict):
        return value
    fields = value.get("fields")
    if isinstance(fields, dict) and fields.get("synthesized") is True:
        return _Placeholder(f"<{value.get('task_id')}.output>")
    return {key: _with_placeholders(inner) for key, inner in value.items()}


@pass_context
def _as_text(_: JinjaContext, value: Any) -> Any:
    """Null is empty text, and lists and objects are written as JSON, not as Python shows them."""
    if value is None:
        return ""
    if callable(value) and not isinstance(value, _Placeholder | Undefined):
        name = getattr(value, "__name__", "it")
        raise UndefinedError(f'there is no key "{name}". For the method, write {name}().')
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def _refuse_beyond_limit(characters: int) -> None:
    if characters > _LIMIT:
        raise SecurityError(f"it makes more than the limit of {_LIMIT:,} characters")


# Jinja would work out constant expressions while it compiles, which `problems` does with no limits.
# `optimized=False` and a `finalize` that takes the context both keep it from that.
_SANDBOX = _Sandbox(
    undefined=StrictUndefined, optimized=False, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
)
_SANDBOX.filters["without_nulls"] = _without_nulls


@dataclass(frozen=True)
class KeyUse:
    """A place where a template names a variable, as in `inputs.draft`."""

    # None if it takes the whole variable.
    key: str | None
    # Whether the template allows for a missing key, with `is defined` or `default`.
    is_optional: bool = False


@dataclass(frozen=True)
class PromptTemplate:
    source: str
    # What messages call it.
    name: str

    @classmethod
    def from_file(cls, file: Path) -> Self:
        return cls(read_text(file, _LIMIT), file.name)

    def syntax_problem(self) -> Problem | None:
        if len(self.source) > _LIMIT:
            return Problem(f"is longer than the limit of {_LIMIT:,} characters", self.name)
        try:
            _compiled(self.source)
        except TemplateSyntaxError as error:
            return Problem(str(error.message), self.name, f"line {error.lineno}")
        except RecursionError:
            return Problem("is nested too deeply", self.name)
        if list(meta.find_referenced_templates(self._tree)):
            return Problem("a template cannot include, import or extend another", self.name)
        return None

    def problems(self, variables: Collection[str], hints: Mapping[str, str] = {}) -> list[Problem]:
        """A syntax error, or variables that are neither these nor the card's. `hints` says what to write for some."""
        if problem := self.syntax_problem():
            return [problem]
        known = [*variables, *CARD_VARIABLES]
        messages = [
            f'unknown variable "{name}". Write {hints[name]}.'
            if name in hints
            else unknown_name("variable", name, known)
            for name in sorted(self.variables - set(known))
        ]
        return [Problem(message, self.name) for message in messages]

    @cached_property
    def variables(self) -> set[str]:
        return meta.find_undeclared_variables(self._tree)

    @property
    def plain_texts(self) -> list[str]:
        """The parts that are sent as they are written."""
        return [node.data for node in self._tree.find_all(nodes.TemplateData)]

    def uses_of(self, variable: str) -> list[KeyUse]:
        return self._uses.get(variable, [])

    def render(
        self, card: Context, variables: Mapping[str, Any], optional_inputs: Collection[str] = ()
    ) -> str:
        """Raises BadInput if it cannot be rendered, or not in time. `optional_inputs` are empty when absent."""
        request = RenderRequest(
            source=self.source, variables=variables, optional_inputs=list(optional_inputs)
        )
        try:
            return _RENDER(card, request, timeout=_RENDER_SECONDS)
        except CodeFailed as error:
            raise BadInput(Problem(f"cannot be rendered: {error}", self.name)) from None

    @cached_property
    def _tree(self) -> nodes.Template:
        return _parsed(self.source)

    @cached_property
    def _uses(self) -> dict[str, list[KeyUse]]:
        # After `{% for item in ... %}`, that name is no longer the card's.
        own_names = {name.name for name in self._tree.find_all(nodes.Name) if name.ctx != "load"}
        optional = {_variable_and_key(node) for node in _tested_for_absence(self._tree)}
        uses: dict[str, list[KeyUse]] = {}
        for variable, key in _variables_and_keys(self._tree):
            if variable not in own_names:
                uses.setdefault(variable, []).append(KeyUse(key, (variable, key) in optional))
        return uses


def _parsed(source: str) -> nodes.Template:
    tree = _SANDBOX.parse(source)
    _KeysBeforeMethods().visit(tree)
    _NullsAsEmptyText().visit(tree)
    return tree.set_environment(_SANDBOX)  # type: ignore[return-value]


@lru_cache(maxsize=16)
def _compiled(source: str) -> Template:
    return _SANDBOX.from_string(_parsed(source))


def _variable_and_key(node: nodes.Node) -> tuple[str, str] | None:
    """For `inputs.note`, `inputs.get("note")` and `"note" in inputs`."""
    match node:
        case (
            nodes.Getitem(node=nodes.Name(name=variable), arg=nodes.Const(value=key))
            | nodes.Call(
                node=nodes.Getattr(node=nodes.Name(name=variable), attr="get"),
                args=[nodes.Const(value=key)] | [nodes.Const(value=key), nodes.Const()],
            )
            | nodes.Compare(
                expr=nodes.Const(value=key),
                ops=[nodes.Operand(op="in" | "notin", expr=nodes.Name(name=variable))],
            )
        ):
            return variable, str(key)
    return None


def _variables_and_keys(node: nodes.Node) -> Iterator[tuple[str, str | None]]:
    if found := _variable_and_key(node):
        yield found
    elif isinstance(node, nodes.Name):
        yield node.name, None
    else:
        for child in node.iter_child_nodes():
            yield from _variables_and_keys(child)


def _tested_for_absence(tree: nodes.Template) -> Iterator[nodes.Node]:
    for node in tree.find_all((nodes.Test, nodes.Filter)):
        assert isinstance(node, nodes.Test | nodes.Filter)
        if node.node and node.name in ("defined", "undefined", "default", "d"):
            yield node.node
    yield from tree.find_all((nodes.Compare, nodes.Call))


class _Inputs(dict[str, Any]):
    """The optional ones are not among the keys, so that `{{ inputs }}` shows only what the card was given."""

    def __init__(self, given: Mapping[str, Any], optional: Collection[str]) -> None:
        super().__init__(given)
        self._optional = optional

    def __missing__(self, name: str) -> Undefined:
        if name not in self._optional:
            raise KeyError(name)
        return ChainableUndefined(name=name)


def render_in_runner(card: Context, request: RenderRequest) -> str:
    inputs = _Inputs(card.inputs, request["optional_inputs"])
    item = card.item
    unknown = card.stage.get("parameters_unknown", [])
    parameters = card.parameters | {name: _Placeholder(card.parameters[name]) for name in unknown}
    if card.mode != "live":
        inputs.update(_with_placeholders(card.inputs))
        inputs.update(
            {name: _Placeholder(card.inputs[name]) for name in card.stage.get("inputs_unknown", [])}
        )
        item = _Placeholder(item) if card.stage.get("item_unknown") else _with_placeholders(item)
    variables = {**request["variables"], "inputs": inputs, "item": item, "parameters": parameters}
    template = _compiled(request["source"])
    pieces = []
    characters = 0
    with _limited_memory():
        for piece in template.generate(variables):
            pieces.append(piece)
            characters += len(piece)
            _refuse_beyond_limit(characters)
    return "".join(pieces).strip()


@contextmanager
def _limited_memory() -> Iterator[None]:
    """The runner goes on to other cards, so it gets its old limit back."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    in_use = psutil.Process().memory_info().vms
    # It is refused where the limit is lower already, and macOS refuses to limit memory.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (_RENDER_MEGABYTES << 20), hard))
    try:
        yield
    except MemoryError:
        raise SecurityError(f"it takes more than the limit of {_RENDER_MEGABYTES} MB of memory") from None
    finally:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
