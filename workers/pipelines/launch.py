"""The workflow and the runtime map that an evaluation is submitted as."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dispatch import BadInput, Problem
from workers.pipelines.config import shown_path
from workers.pipelines.schedules import Design

STAGE, BASELINE_STAGE = "eval", "baseline"
Documents = tuple[dict[str, Any], dict[str, Any]]

_OWN_PLACE = re.compile(r"^.*?: roles\.eval(\.act|\.judge)?(?:\.config(\.[\w.\[\]]+)?)?: ")


def evaluation_documents(config: str | Path, **settings: Any) -> Documents:
    """`settings` are the eval role's. Submit the map after any of the user's, so that a replay's cannot undo them."""
    unset: dict[str, Any] = {"adapter": "none", "overrides": [], "leave_out": [], "reuse": False, "arms": {}}
    unset |= dict.fromkeys(["baseline", "split", "repeats", "limit", "rejudge", "compared_with", "suite"])
    role = unset | {key: value for key, value in settings.items() if value is not None}
    stages: list[dict[str, Any]] = [{"id": STAGE, "role": "eval"}]
    if role["baseline"] is not None:
        stages.append({"id": BASELINE_STAGE, "role": "eval", "params": {"arm": "baseline"}})
    name = re.sub(r"[^\w.-]+", "-", Path(config).stem)[:100]
    role["config"] = str(Path(config).absolute())
    return {"workflow_id": f"eval-{name}", "stages": stages}, {
        "roles": {"eval": {"adapter": "eval", "config": role}}
    }


def rejudge_documents(design: Design, config: str | Path, overrides: Sequence[str]) -> Documents:
    workflow, runtime_map = evaluation_documents(
        config,
        overrides=list(overrides),
        rejudge=design.acted_in.model_dump(),
        split=design.split,
        limit=design.task_count,
    )
    workflow["workflow_id"] = workflow["workflow_id"].replace("eval", "rejudge", 1)
    workflow["stages"][0]["inputs"] = {"design": design.model_dump()}
    return workflow, runtime_map


def reworded(message: str, config: Path) -> str:
    """The compiler speaks of the roles that we made up. The user wrote a config."""

    def place(found: re.Match[str]) -> str:
        role, key = found[1], found[2] or ""
        if role is None:
            return ""
        if role == ".judge":
            return f"{shown_path(config)}: judge{'' if key == '.judge' else key}: "
        return f"{shown_path(config)}: " + (f"agent{'.name' if key == '.agent' else key}: " if key else "")

    return _OWN_PLACE.sub(place, message)


@contextmanager
def problems_of(config: Path) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(*(Problem(reworded(str(each), config)) for each in error.problems)) from None
