"""A planning task, packaged as the five files that Harbor-style importers read."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from workers.repair.documents import Document, as_json, slug
from workers.repair.names import OPERATIONS
from workers.repair.rules.plans import orchestrate
from workers.repair.rules.schemas import PLAN

_TASK_TYPE = "operation_orchestrator"
_FILES = ["job.yaml", "agent/input.json", "agent/output.md", "agent_result.json", "result.json"]


@dataclass(frozen=True)
class Package:
    task_id: str
    status: str
    files: dict[str, str]

    def summary(self, folder: Path) -> Document:
        return {
            "task_id": self.task_id,
            "task_type": _TASK_TYPE,
            "output_dir": str(folder),
            "required_artifacts": _FILES,
            "status": self.status,
        }


def package(
    brief: Document,
    worlds: Sequence[Document],
    plan: Document | None = None,
    *,
    task_id: str | None = None,
    allowed: Sequence[str] = OPERATIONS,
    models: Sequence[Document] = (),
) -> Package:
    task_id = task_id or f"operation-{slug(brief.get('brief_id') or brief.get('objective') or 'task')}"
    run = orchestrate(brief, worlds, plan, allowed)
    task = {"task_id": task_id, "task_type": _TASK_TYPE}
    job = {
        "runner": {"module": f"{__package__}.harbor_runner", "input": "agent/input.json"},
        "allowed_operations": list(allowed),
        "expected_artifacts": _FILES,
    }
    agent_input = {
        "brief": brief,
        "worlds": list(worlds),
        "allowed_operations": list(allowed),
        "request": run["request"],
        "operation_plan": plan,
        "models": list(models),
    }
    heading = "No plan yet. One must have this shape" if plan is None else "The plan"
    shown = as_json({"operation_plan": PLAN if plan is None else plan})
    result = {
        "status": run["status"],
        "required_artifacts": _FILES,
        "agent_result_path": "agent_result.json",
        "agent_output_path": "agent/output.md",
    }
    files = {
        "job.yaml": _as_yaml(task | job),
        "agent/input.json": as_json(task | agent_input),
        "agent/output.md": f"# {heading}\n\n```json\n{shown}```\n",
        "agent_result.json": as_json(task | run | {"operation_plan": plan}),
        "result.json": as_json(task | result),
    }
    return Package(task_id, run["status"], files)


def _as_yaml(document: Document) -> str:
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.dump(document, text)
    return text.getvalue()
