"""What a function returns and a command prints, and the words that a command is given."""

import datetime
import enum
import json
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pydantic import BaseModel, TypeAdapter

from dispatch import as_json

DAY = datetime.date(2031, 3, 9)


class State(enum.Enum):
    OPEN = "open"


class Bill(BaseModel, arbitrary_types_allowed=True):
    due: datetime.date = DAY
    total: Decimal = Decimal("18.50")
    items: np.ndarray | None = None


@dataclass
class Box:
    content: object


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({DAY: (State.OPEN, Path("a/b"))}, {"2031-03-09": ["open", "a/b"]}),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Bill(), {"due": "2031-03-09", "total": "18.50", "items": None}),
        (
            Box(Bill(items=np.arange(2))),
            {"content": {"due": "2031-03-09", "total": "18.50", "items": [0, 1]}},
        ),
        ({np.int64(1): {10, 9}}, {"1": [9, 10]}),
        (np.array(["2031-03-09T12:00", "NaT"], "datetime64[ns]"), ["2031-03-09T12:00:00.000000000", None]),
        (np.datetime64("2031-03-09"), "2031-03-09"),
        (np.timedelta64(90 * 60 * 10**9, "ns"), "PT1H30M"),
        ([float("nan"), np.float32("nan"), np.longdouble(2), np.bool_(True)], [None, None, 2.0, True]),
    ],
)
def test_a_value_gets_its_usual_json_form(value, expected):
    assert json.loads(json.dumps(as_json(value), allow_nan=False)) == expected


@given(st.timedeltas(datetime.timedelta(-(10**5)), datetime.timedelta(10**5)))
def test_a_duration_can_be_read_back(duration):
    assert TypeAdapter(datetime.timedelta).validate_python(as_json(duration)) == duration


@pytest.mark.parametrize("value", [b"x", float("inf"), object(), {(1, 2): 3}, {DAY: 1, "2031-03-09": 2}, Box])
def test_a_value_with_no_json_form_is_refused(value):
    with pytest.raises(TypeError):
        as_json(value)


def test_a_functions_return_value_is_converted_or_its_card_fails(board, work):
    codes = ["import decimal; output = {decimal.Decimal('1.50'): float('nan')}", "output = b'x'"]
    run = work.finish(board, *({"id": f"s{number}", "code": code} for number, code in enumerate(codes)))
    assert (run.output("s0"), run.card("s1").error.code) == ({"1.50": None}, "OUTPUT_INVALID")


def commands(board, *scripts):
    names = [f"s{number}" for number in range(len(scripts))]
    roles = {
        name: {"adapter": "command", "config": {"argv": ["sh", "-c", script]}}
        for name, script in zip(names, scripts, strict=True)
    }
    run = board.submit({"stages": [{"id": name, "role": name} for name in names]}, {"roles": roles})
    run.wait(120)
    return run


def test_a_command_has_the_output_that_it_printed(board):
    printed = {"2.20": "2.20", "71e4096": "71e4096", "-0": "-0", "42": 42, "[2.20, NaN]": [2.2, None]}
    run = commands(board, *(f"echo '{text}'" for text in printed), r"printf 'caf\351'")
    *completed, failed = run.cards()
    assert [card.output for card in completed] == list(printed.values())
    assert (failed.error.code, run.artifact(failed.stage, "stdout")) == ("OUTPUT_INVALID", b"caf\xe9")


def test_a_link_among_a_commands_artifacts_is_kept_or_fails_the_card(board):
    start = 'cd "$DISPATCH_ARTIFACTS"; echo weights > best; ln -s'
    run = commands(board, f"{start} best latest", f"{start} ../stdin latest")
    assert run.artifact("s0", "latest") == b"weights\n"
    assert "latest is a link" in run.card("s1").error.message


def test_arguments_and_variables_reach_a_command_as_typed(project, board):
    words = ["3.10", "007", "true", "True", "1e3", "~", "0x1F"]
    code = "import json, os, sys; print(json.dumps([*sys.argv[1:], os.environ['A'], os.environ['B']]))"
    project.write(
        "map.yaml",
        f"""
        roles:
          say:
            adapter: command
            config: {{argv: [{sys.executable}, -c, "{code}", {", ".join(words)}], env: {{A: 1.10, B: False}}}}
        """,
    )
    run = board.submit({"stages": [{"id": "say", "role": "say"}]}, "map.yaml")
    run.wait(120)
    assert run.output("say") == [*words, "1.10", "False"]
