"""The expressions of `when` and `result`: Jinja's, in its sandbox, and strict about what is missing.

A node evaluates them itself, so they have no loops, no powers of integers, no repeated text and no chance.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jinja2 import StrictUndefined, TemplateError, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.workflow.expression_filters import FILTERS, ROW_TESTS, TESTS, as_condition
from dispatch.model.workflow.takes import UnknownValue

_LONGEST_CHARS = 2000
_METHODS = {
    str: ("startswith", "endswith", "lower", "upper", "strip", "split"),
    dict: ("get", "keys", "values"),
}
# Jinja would not look these up.
_OWN_NAMES = ("self", "null", "none", "None", "true", "True", "false", "False")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# The test for each of the parser's comparisons.
_COMPARISONS = {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "lteq": "<=",
    "gt": ">",
    "gteq": ">=",
    "in": "in",
    "notin": "in",
}
_HABITS = {
    "{{": "Write it without braces.",
    "&&": 'Write "and" for &&.',
    "||": 'Write "or" for ||.',
    "!": 'Write "not" for !.',
    "=": "To compare, write ==.",
}


class DependsOnUnknown(Exception):
    """The expression needs a value that a rehearsal does not have."""


class MissingKey(BadInput):
    pass


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "%"])

    def __init__(self) -> None:
        # The optimizer takes seconds over a long expression.
        super().__init__(undefined=StrictUndefined, optimized=False)
        self.globals = {"null": None}
        self.filters = dict(FILTERS)
        self.tests = TESTS | ROW_TESTS

    def getitem(self, obj: Any, argument: Any) -> Any:
        """A key comes before a method, so `output.values` is the key. Every key of null is null."""
        if obj is None:
            return None
        try:
            value = obj[argument]
        except (LookupError, TypeError):
            known = obj if isinstance(obj, dict) else ()
            raise MissingKey(unknown_name("key", argument, known)) from None
        if isinstance(value, UnknownValue):
            raise DependsOnUnknown
        return value

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if not (isinstance(left, int | float) and isinstance(right, int | float)):
            raise TypeError(f"{operator} takes two numbers")
        # A float overflows at once, where an integer would grow without end.
        return super().call_binop(context, operator, float(left) if operator == "**" else left, right)


def _call_method(value: Any, name: str, *arguments: Any) -> Any:
    if not any(isinstance(value, kind) and name in names for kind, names in _METHODS.items()):
        raise TypeError(f"{name}() cannot be called on {value!r:.50}")
    return getattr(value, name)(*arguments)


def _optional_key(value: Any, key: Any) -> Any:
    if not isinstance(value, Undefined | None):
        with suppress(MissingKey):
            return _SANDBOX.getitem(value, key)
    return StrictUndefined(name=str(key))


_SANDBOX = _Sandbox()
_SANDBOX.filters |= {
    "_as_condition": as_condition,
    "_call_method": _call_method,
    "_optional_key": _optional_key,
}


def _is_plain_name(stage_id: str) -> bool:
    return stage_id.isidentifier() and stage_id not in _OWN_NAMES


def as_identifier(stage_id: str) -> str:
    """The name by which an expression's code knows a stage."""
    if _is_plain_name(stage_id):
        return stage_id
    return f"stage_{stage_id.encode().hex()}"


def as_code(text: str, stage_ids: Collection[str]) -> str:
    """The text with each id such as `run-tests` as one name, which Jinja would read as a subtraction."""
    odd_ids = sorted((each for each in stage_ids if not _is_plain_name(each) and each in text), key=len)
    if not odd_ids:
        return text
    any_id = "|".join(map(re.escape, reversed(odd_ids)))
    pattern = rf"{_QUOTED}|(?<![\w.])(?P<id>{any_id})(?=\.[a-z])"
    return re.sub(pattern, lambda found: as_identifier(found["id"]) if found["id"] else found[0], text)


def references_in(code: str) -> list[tuple[str, str | None]]:
    """Each name in the expression, with the key that follows it. Raises BadInput if it could never be evaluated."""
    try:
        _compiled(code)
        return list(dict.fromkeys(_references(_parsed(code))))
    except (RecursionError, SyntaxError):
        # Python itself refuses the code that Jinja writes, past 200 brackets.
        raise BadInput("is nested too deeply. Let a stage work it out.") from None


def evaluate(code: str, names: Mapping[str, Any], *, is_condition: bool = False) -> Any:
    """A JSON value. Raises DependsOnUnknown, or BadInput with the cause."""
    return _value_of(_compiled(code), names, is_condition=is_condition)


def _value_of(expression: TemplateExpression, names: Mapping[str, Any], *, is_condition: bool) -> Any:
    try:
        value = _as_json(expression(**names))
        return as_condition(value) if is_condition else value
    except (TemplateError, TypeError, ValueError, ArithmeticError, AttributeError) as error:
        raise BadInput(str(error)) from None


class Condition:
    """An expression that is true or false of a row. Raises BadInput if it could never be evaluated."""

    def __init__(self, code: str) -> None:
        self.names = list(dict.fromkeys(name for name, _ in references_in(code)))
        self._expression = _compiled(code, is_of_row=True)

    def holds(self, row: Mapping[str, Any]) -> bool:
        """A field that the row lacks is null, as it would be in a table. Raises BadInput with the cause."""
        used = {name: row.get(name) for name in self.names}
        return bool(_value_of(self._expression, used, is_condition=True))


def _as_json(value: Any) -> Any:
    if isinstance(value, UnknownValue):
        raise DependsOnUnknown
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {key: _as_json(inner) for key, inner in value.items()}
    return [_as_json(inner) for inner in value]


def _parsed(code: str) -> nodes.Expr:
    if len(code) > _LONGEST_CHARS:
        raise BadInput(f"is longer than {_LONGEST_CHARS:,} characters. Let a stage work it out.")
    try:
        parser = Parser(_SANDBOX, code, state="variable")
        expression = parser.parse_expression()
        if not parser.stream.eos:
            parser.fail(f"unexpected {parser.stream.current.value!r}")
    except TemplateSyntaxError as error:
        advice = next((advice for habit, advice in _HABITS.items() if _has(code, habit)), "")
        raise BadInput(f"is not an expression: {error.message}. {advice}".strip()) from None
    return expression


def _has(code: str, operator: str) -> bool:
    without_comparisons = re.sub(rf"{_QUOTED}|[=!<>]=", "", code)
    return operator in without_comparisons


@lru_cache(maxsize=1000)
def _compiled(code: str, *, is_of_row: bool = False) -> TemplateExpression:
    body = [nodes.Assign(nodes.Name("result", "store"), _restricted(_parsed(code)), lineno=1)]
    template = nodes.Template(body, lineno=1)
    for test in template.find_all(nodes.Test):
        if is_of_row and f"_{test.name}" in ROW_TESTS:
            test.name = f"_{test.name}"
    template.set_environment(_SANDBOX)
    return TemplateExpression(_SANDBOX.from_string(template), undefined_to_none=False)


def _restricted(node: Any) -> Any:
    """The same tree, in which only known filters, tests and methods are called."""
    for name, value in node.iter_fields():
        if isinstance(value, list):
            value[:] = [_restricted(each) if isinstance(each, nodes.Node) else each for each in value]
        elif isinstance(value, nodes.Node):
            setattr(node, name, _restricted(value))
    if isinstance(node, nodes.Test) and node.name not in TESTS:
        raise BadInput(unknown_name("test", node.name, TESTS))
    if isinstance(node, nodes.Test | nodes.Filter) and node.name in ("defined", "undefined", "default"):
        node.node = _with_optional_keys(node.node)
    if isinstance(node, nodes.Filter):
        if node.name not in FILTERS:
            raise BadInput(unknown_name("filter", node.name, FILTERS))
        # These give generators, which would be true even when they are empty.
        if node.name in ("map", "select", "selectattr", "reject", "rejectattr", "reverse", "unique"):
            return nodes.Filter(node, "list", [], [], None, None)
    if isinstance(node, nodes.Call):
        return _method_call(node)
    if isinstance(node, nodes.Concat):
        return nodes.Filter(nodes.List(node.nodes), "join", [], [], None, None)
    return _with_sure_truth(node)


def _with_sure_truth(node: Any) -> Any:
    """Text such as "false" or "3" is not taken for true, nor for unequal to 3. `or` also picks values, and is left."""
    match node:
        case nodes.Not():
            node.node = _condition(node.node)
        case nodes.And():
            node.left = _condition(node.left)
        case nodes.CondExpr():
            node.test = _condition(node.test)
            node.expr2 = node.expr2 or nodes.Const(None)
        case nodes.Or(left=nodes.Test(name="=="), right=nodes.Const(value=value)) if (
            value and value is not True
        ):
            raise BadInput(
                f"is always true, because of `or {value!r}`. For one of several, write x in [a, b]."
            )
        case nodes.Compare(ops=[nodes.Operand(op=operator, expr=other)]):
            test = nodes.Test(node.expr, _COMPARISONS[operator], [other], [], None, None)
            return nodes.Not(test) if operator == "notin" else test
    return node


def _condition(node: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, "_as_condition", [], [], None, None)


def _with_optional_keys(node: Any) -> Any:
    """Anywhere else, a missing key is an error at once, so that no test or filter can make a value of it."""
    is_slice = isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice)
    if is_slice or not isinstance(node, nodes.Getattr | nodes.Getitem):
        return node
    key = nodes.Const(node.attr) if isinstance(node, nodes.Getattr) else node.arg
    return nodes.Filter(_with_optional_keys(node.node), "_optional_key", [key], [], None, None)


def _method_call(call: nodes.Call) -> nodes.Filter:
    methods = [name for names in _METHODS.values() for name in names]
    if not isinstance(call.node, nodes.Getattr) or call.kwargs or call.dyn_args or call.dyn_kwargs:
        raise BadInput('has no functions. Use a filter, as in "rows.output | length".')
    if call.node.attr not in methods:
        raise BadInput(unknown_name("method", call.node.attr, methods))
    arguments = [nodes.Const(call.node.attr), *call.args]
    return nodes.Filter(call.node.node, "_call_method", arguments, [], None, None)


def _references(node: nodes.Node) -> Iterator[tuple[str, str | None]]:
    match node:
        case nodes.Name(name="null"):
            return
        case nodes.Name(name=name):
            yield name, None
        case nodes.Call(node=nodes.Getattr(node=called_on), args=arguments):
            for each in (called_on, *arguments):
                yield from _references(each)
        case (
            nodes.Getattr(node=nodes.Name(name=name), attr=key)
            | nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str() as key))
        ):
            yield name, key
        case _:
            for child in node.iter_child_nodes():
                yield from _references(child)
