"""The calls into a runner with which proposals are made and checked."""

from pathlib import Path
from typing import Any, TypedDict

from dispatch import NodeCheck, RunnerFunction
from workers.base.signatures import function_problem


class AdapterCheck(TypedDict):
    # The user's function, as "file.py:name" or "module:name".
    function: str
    # The reference of the proposed folder.
    adapter: str


class RewrittenFiles(TypedDict):
    files: dict[str, str]
    note: str


class Reflection(TypedDict):
    proposal: RewrittenFiles
    # Why the model's reply is incomplete, if it is.
    stopped_by: str | None


# The request is a ModelConfig as JSON.
reflect = RunnerFunction[dict[str, Any], Reflection](
    "workers.meta_harness.refine.proposers.reflection:reflect"
)
# The request names the user's function. Its proposals come back as it wrote them.
call_proposer = RunnerFunction[str, list[Any]](
    "workers.meta_harness.refine.proposers.user_code:call_proposer"
)
call_check = RunnerFunction[AdapterCheck, str | None](
    "workers.meta_harness.refine.proposers.user_code:call_check"
)


def check_function(check: NodeCheck, reference: str, argument: str) -> None:
    if problem := function_problem(check, reference, argument):
        check.problem(f"{Path(reference).name} cannot be used: {problem}")
