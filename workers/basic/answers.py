"""Finds what a role answered, whichever worker wrapped it. Runners import this: standard library only."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

RUN_SCHEMA = "dispatch.run-output.v1"
EVIDENCE_SCHEMA = "sdtk.agent-evidence.v1"
# Only around the whole text. JSON that is quoted within prose may be about anything.
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def bare_answer(output: Any) -> Any:
    """A run record's `output` or an evidence document's summary. Any other output is its own answer."""
    schema = output.get("schema_version") if isinstance(output, dict) else None
    if schema == RUN_SCHEMA:
        return output.get("output")
    return output.get("summary") if schema == EVIDENCE_SCHEMA else output


def objects_in(output: Any) -> Iterator[dict[str, Any]]:
    """Each object that may be the answer, outermost first: the output, its `fields`, and its bare answer."""
    if isinstance(output, str):
        output = _from_json(output)
    if not isinstance(output, dict):
        return
    yield output
    if isinstance(output.get("fields"), dict):
        yield output["fields"]
    if (answer := bare_answer(output)) is not output:
        yield from objects_in(answer)


def object_with(output: Any, *keys: str) -> dict[str, Any]:
    """The first of `objects_in` that has one of the keys, or an empty one."""
    return next((each for each in objects_in(output) if each.keys() & keys), {})


def _from_json(text: str) -> Any:
    fenced = _FENCED.fullmatch(text.strip())
    with suppress(ValueError, RecursionError):
        # NaN and Infinity could not be stored.
        return json.loads(fenced[1] if fenced else text, parse_constant=str)
    return None
