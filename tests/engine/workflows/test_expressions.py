"""The expressions of `when` and `result`."""

import pytest

from dispatch import BadInput
from dispatch.model.workflow.expressions import DependsOnUnknown, as_code, evaluate, references_in
from dispatch.model.workflow.takes import placeholder

NAMES = {
    "a": {"output": {"score": 0.4, "values": [3, 1], "items": 7, "label": "Spam", "nothing": None}},
    "skipped": {"output": None},
    "rows": {"output": [{"ok": True, "n": 1}, {"ok": False, "n": 2}]},
    "planned": {"output": placeholder("planned", "output")},
    "item": {"size": "12", "first name": "Ada", "done": "FALSE"},
}


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("a.output.score < 0.5 and not skipped.output", True),
        ("a.output.values.0 + a.output.items", 10),
        ("skipped.output.label or a.output.label", "Spam"),
        ("skipped.output == null and skipped.output is none", True),
        ("a.output.label.lower().startswith('sp')", True),
        ("a.output.lable is defined", False),
        ("a.output.lable.deeper | default('none given')", "none given"),
        ("skipped.output | default(1)", 1),
        ("a.output.get('lable', 3)", 3),
        ("item.size | int * 2", 24),
        ("item['first name'] ~ '!'", "Ada!"),
        ("rows.output | selectattr('ok') | map(attribute='n')", [1]),
        ("rows.output | selectattr('n', 'gt', 5) or 'empty'", "empty"),
        ("{'both': (a.output.score, a.output.label[:2])}", {"both": [0.4, "Sp"]}),
        ("a.output.label if a.output.score > 1", None),
        ("[item.size | int(5), a.output.label | int(5), skipped.output | float(default=1)]", [12, 5, 1]),
        ("'' | default('empty', true)", "empty"),
        ("[a.output.values, skipped.output] | map('default', []) | sum(start=[0])", [0, 3, 1]),
        ("rows.output | sum(attribute='n') ~ ': ' ~ rows.output | join('+', attribute='n')", "3: 1+2"),
        ("(1 / 3) | round(2)", 0.33),
        (
            "[item.size == 13, item.size != '12', item.size in [1, '12'], 3 not in a.output.values]",
            [False, False, True, False],
        ),
        ("item.done or 'other'", "FALSE"),
        ("false and planned.output.size > 3", False),
    ],
)
def test_an_expression_gives_a_json_value(code, value):
    assert evaluate(code, NAMES) == value


@pytest.mark.parametrize(
    "code",
    [
        "a.output.lable",
        "not a.output.lable",
        "a.output.lable == 'x'",
        "a.output.lable != 'x'",
        "a.output.lable is none",
        "a.output.lable is string",
        "a.output.lable in ['x']",
        "a.output.lable in []",
        "'x' in a.output.lable",
        "a.output.lable | length > 0",
        "a.output.lable | lower == 'x'",
        "a.output.lable or true",
        "[a.output.lable]",
        "[a.output.lable] | length",
        "{'label': a.output.lable}",
        "1 if a.output.lable else 0",
        "a.output.lable.startswith('x')",
        "[a.output] | selectattr('lable') | length",
        "[a.output] | map(attribute='lable') | length",
    ],
)
def test_a_misspelt_key_is_an_error_and_never_false(code):
    with pytest.raises(BadInput, match=r'unknown key "lable". Did you mean "label"'):
        evaluate(code, NAMES)


@pytest.mark.parametrize(
    "code",
    [
        "a.output.__class__",
        "a.output.label.__class__.__mro__",
        "a.output.label.format(1)",
        "a.output.label.ljust(10000000000)",
        "a.output.values.append(1)",
        "'x' * 10000000000",
        "'%10000000000d' % 1",
        "9 ** (9 ** (9 ** 9))",
        "range(10)",
        "[1, 2] | random",
        "'x' | center(10000000000)",
        "a.output.label | int",
        "item.size < 13",
        "item.size == 12",
        "item.size not in [11, 12]",
        "[item] | selectattr('size', 'ne', 12.0)",
        "item.done == false",
        "not item.done",
        "item.done and true",
        "1 if item.done",
        "'nan' | float > 1",
        "1 | round(-1000000000)",
        "'%10000000000d' is odd",
        "'ab'" + f" | list | join('{'x' * 400}')" * 4,
        "a.output.label | join(',')",
        "'ab'" + " | list | upper" * 30,
        "a.output.values ~ ''",
        "['ab'] | map('join', 'ab')",
        f"[none] | map('default', '{'x' * 300}')",
    ],
)
def test_what_is_unsafe_or_has_no_sure_meaning_is_refused(code):
    with pytest.raises(BadInput):
        evaluate(code, NAMES)


@pytest.mark.parametrize("code", ["planned.output.size > 3", "[planned.output]", "not planned.output"])
def test_a_placeholder_is_neither_true_nor_false(code):
    with pytest.raises(DependsOnUnknown):
        evaluate(code, NAMES)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("{{ a.output }}", "without braces"),
        ("a.output && item", '"and"'),
        ("!a.output", '"not"'),
        ("a.output = 1", "=="),
        ("a.output | lenght", '"length"'),
        ("len(a.output)", "| length"),
        pytest.param("+".join(["a.output"] * 220), "too deeply", id="long sum"),
        pytest.param("1" + "|abs" * 400, "too deeply", id="many filters"),
    ],
)
def test_a_habit_from_elsewhere_gets_advice(code, advice):
    with pytest.raises(BadInput) as refused:
        references_in(code)
    assert advice in str(refused.value)


def test_an_id_with_a_dash_is_one_name_but_not_in_quotes():
    code = as_code("run-tests.output - tests.output == 1 and 'run-tests.output'", ["run-tests", "tests"])
    (odd, _), plain = references_in(code)
    assert plain == ("tests", "output")
    assert evaluate(code, {odd: {"output": 3}, "tests": {"output": 2}}) == "run-tests.output"


@pytest.mark.parametrize("stage_id", ["self", "null", "none"])
def test_a_stage_may_have_a_name_of_jinjas(stage_id):
    code = as_code(f"{stage_id}.output", [stage_id])
    ((name, _),) = references_in(code)
    assert evaluate(code, {name: {"output": 3}}) == 3
