"""The run that an evaluation is submitted as."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.base.run_request import RunRequest
from workers.evaluation.design import Design

STAGE = "eval"
BASELINE_STAGE = "baseline"


def evaluation_request(config: str | Path, **settings: Any) -> RunRequest:
    """`settings` are those of the eval role. One that is None was not given."""
    given = {key: value for key, value in settings.items() if value is not None}
    stages: list[dict[str, Any]] = [{"id": STAGE, "role": "eval"}]
    if "baseline" in given:
        stages.append({"id": BASELINE_STAGE, "role": "eval", "params": {"arm": "baseline"}})
    workflow = {"workflow_id": f"eval-{_name_of(config)}", "stages": stages}
    return RunRequest(workflow, "eval", "eval", given | {"config": str(Path(config).absolute())})


def rejudge_request(
    designs: Mapping[str, Design], config: str | Path, overrides: Sequence[str]
) -> RunRequest:
    """`designs` are by arm. An evaluation that is no matrix has one, whose name is empty."""
    design = next(iter(designs.values()))
    is_sample = design.sample_seed is not None
    request = evaluation_request(
        config,
        overrides=list(overrides),
        rejudge=design.acted_in.model_dump(),
        rejudged_arms={arm: each.settings for arm, each in designs.items()},
        split=design.split,
        repeats=min(each.repeats for each in designs.values()),
        limit=None if is_sample else design.task_count,
        sample=design.task_count if is_sample else None,
        seed=design.sample_seed,
    )
    inputs = {design_input(arm): each.model_dump() for arm, each in designs.items()}
    stage = {"id": STAGE, "role": "eval", "inputs": inputs}
    return replace(request, workflow={"workflow_id": f"rejudge-{_name_of(config)}", "stages": [stage]})


def design_input(arm: str) -> str:
    """The input of a rejudge that holds this arm's design."""
    return f"design-{arm}" if arm else "design"


def _name_of(config: str | Path) -> str:
    return re.sub(r"[^\w.-]+", "-", Path(config).stem)[:100]
