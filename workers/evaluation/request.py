"""The run that an evaluation is submitted as."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from workers.base.starting import RunRequest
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


def rejudge_request(design: Design, config: str | Path, overrides: Sequence[str]) -> RunRequest:
    is_sample = design.sample_seed is not None
    request = evaluation_request(
        config,
        overrides=list(overrides),
        rejudge=design.acted_in.model_dump(),
        split=design.split,
        limit=None if is_sample else design.task_count,
        sample=design.task_count if is_sample else None,
        seed=design.sample_seed,
    )
    stage = {"id": STAGE, "role": "eval", "inputs": {"design": design.model_dump()}}
    return replace(request, workflow={"workflow_id": f"rejudge-{_name_of(config)}", "stages": [stage]})


def _name_of(config: str | Path) -> str:
    return re.sub(r"[^\w.-]+", "-", Path(config).stem)[:100]
