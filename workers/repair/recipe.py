"""A folder that lays out, step by step, how to compare a candidate harness with a baseline."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from workers.repair.documents import Document, as_json
from workers.repair.rules import requests

_COMPARED = ("brief", "baseline_world", "candidate_world", "baseline_run", "candidate_run")
_FILES = {
    "task": "task.md",
    "recipe": "recipe.json",
    "readme": "README.md",
    "run_script": "run_recipe.sh",
    "comparison_script": "compare_candidate.py",
}

_SHELL_SCRIPT = """\
#!/usr/bin/env bash
# Runs the recipe's last step. README.md says how to make its inputs.
set -euo pipefail
cd -- "$(dirname -- "$0")"

for input in {inputs}; do
  if [ ! -f "$input" ]; then
    echo "missing: $input" >&2
    exit 2
  fi
done
exec {command}
"""

_PYTHON_SCRIPT = '''\
#!/usr/bin/env python3
"""Compares this recipe's two runs. Flags given here replace the recipe's own."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
COMMAND = {command!r}
PATHS = {paths!r}

given = {{word.partition("=")[0] for word in sys.argv[1:]}}
flags = [word for flag, path in PATHS.items() if flag not in given for word in (flag, str(HERE / path))]
sys.exit(subprocess.call([*COMMAND, *flags, *sys.argv[1:]]))
'''


def make_recipe(
    folder: Path,
    task_text: str,
    process_id: str | None,
    given: Mapping[str, Path | None],
    prefix: Sequence[str],
) -> tuple[Document, dict[str, str]]:
    """What the command reports, and the files. `given` has the paths of the inputs that exist elsewhere."""
    inputs = {name: _seen_from(folder, path) if path else None for name, path in given.items()}
    paths = {name: inputs.get(name) or f"{name.replace('_', '-')}.json" for name in _COMPARED}
    for side in ("baseline", "candidate"):
        if inputs.get(f"{side}_experiment") and not inputs.get(f"{side}_run"):
            paths[f"{side}_run"] = _summary_of(side)
    flags = {f"--{name.replace('_', '-')}": path for name, path in paths.items()} | {"--output": "comparison"}
    compare = [*prefix, "meta-harness", "compare"]
    steps = _steps(paths, inputs, prefix, [*compare, *(word for pair in flags.items() for word in pair)])
    intake = requests.for_brief(task_text, process_id)
    head = {"recipe_id": intake["process_id"], "status": "materialized", "output_dir": str(folder)}
    recipe = head | {
        "task_path": "task.md",
        "paths": paths | {"comparison_output": "comparison"},
        "inputs": inputs,
        "intake_request": intake,
        "steps": steps,
    }
    files = {
        "task.md": task_text + "\n",
        "recipe.json": as_json(recipe),
        "README.md": _readme(steps),
        "run_recipe.sh": _SHELL_SCRIPT.format(
            inputs=shlex.join(paths.values()), command=shlex.join(steps[-1]["command"])
        ),
        "compare_candidate.py": _PYTHON_SCRIPT.format(command=compare, paths=flags),
    }
    listed = {role: str(folder / name) for role, name in _FILES.items()}
    return head | {"files": listed, "next_commands": [step["command"] for step in steps]}, files


def example_inputs() -> dict[str, Document]:
    """By file name: a brief, and two runs that differ only in their reward."""
    brief = {
        "brief_id": "brief.example",
        "objective": "Find out whether the candidate harness writes better invoices.",
        "task_request": "Compare one checked run of each harness.",
        "evidence_requirements": ["the invoice", "the checker's score", "a review"],
    }
    inputs: dict[str, Document] = {"brief.json": brief}
    for side, reward in [("baseline", 0.5), ("candidate", 1.0)]:
        inputs[f"{side}-world.json"] = {
            "world_id": f"world.example.{side}",
            "task_unit": "Write the invoice for one order.",
            "logic_profile": {
                "closure_gates": [{"id": "totals_add_up", "evidence_key": "checks.totals_add_up"}],
                "agentic_review": {"required": True, "review_modes": ["verifier_result"]},
            },
            "operation_profile": {"projection_axes": ["checks"]},
            "operation_handles": {"checks": {"paths": ["logic_profile.closure_gates"]}},
        }
        inputs[f"{side}-run.json"] = {
            "run_id": f"run.example.{side}",
            "evidence": {
                "score": {"reward": reward},
                "checks": {"totals_add_up": True},
                "artifacts": {"invoice": {"path": "invoice.txt"}},
                "agentic_review": {
                    "status": "complete",
                    "reviewed_modes": ["verifier_result"],
                    "findings": [],
                },
            },
        }
    return inputs


def _steps(
    paths: Mapping[str, str], inputs: Mapping[str, str | None], prefix: Sequence[str], compare: list[str]
) -> list[Document]:
    def stage(by_hand: str, by_model: str, models: str, *flags: str) -> list[str]:
        config = inputs.get(models)
        ending = [by_model, *flags, "--models-config", config] if config else [by_hand, *flags]
        return [*prefix, "meta-harness", *ending]

    def run(side: str) -> tuple[str, list[str], list[str]]:
        summary, task_run = _summary_of(side), paths[f"{side}_run"]
        description = f"Run the {side} harness. Its summary is a task run"
        description += "." if task_run == summary else f": copy {summary} to {task_run}."
        config = inputs.get(f"{side}_experiment") or f"{side}-eval.yaml"
        return description, [*prefix, "eval", config, "--output", str(Path(summary).parent)], [task_run]

    brief, world = ("--brief", paths["brief"]), ("--world", paths["candidate_world"])
    steps = {
        "intake": (
            "Turn the task into a brief.",
            stage("intake", "intake-models", "models_config", "--task-file", "task.md"),
            [paths["brief"]],
        ),
        "world": (
            "Describe the candidate's world. The baseline's may be a copy of it.",
            stage("world-request", "world-models", "models_config", *brief),
            [paths["candidate_world"], paths["baseline_world"]],
        ),
        "candidate_run": run("candidate"),
        "baseline_run": run("baseline"),
        "review": (
            "Add a review to the run's evidence, as agentic_review. Do the same for the baseline's.",
            stage(
                "review", "review-models", "reviewer_models_config", *world, "--run", paths["candidate_run"]
            ),
            [],
        ),
        "operation_compare": (
            "Optionally, plan operations that would show where the two worlds differ.",
            stage(
                "operation-orchestrate",
                "operation-models",
                "operation_models_config",
                *(*brief, "--world", paths["baseline_world"], *world),
            ),
            [],
        ),
        "compare": (
            "Compare the two runs.",
            compare,
            ["comparison/comparison.json", "comparison/comparison.md"],
        ),
    }
    return [
        {
            "id": name,
            "kind": "eval" if name.endswith("_run") else "meta_harness_stage",
            "description": description,
            "command": command,
            "writes": writes,
        }
        for name, (description, command, writes) in steps.items()
    ]


def _summary_of(side: str) -> str:
    return f"{side}-results/summary.json"


def _readme(steps: Sequence[Document]) -> str:
    parts = [
        "# Compare a candidate harness with a baseline",
        "The task is in task.md. Work through these steps in this folder, and skip any whose files you have.\n"
        "`./run_recipe.sh` runs the last one.",
    ]
    for number, step in enumerate(steps, start=1):
        parts += [f"## {number}. {step['id']}", step["description"], f"    {shlex.join(step['command'])}"]
        if step["writes"]:
            parts.append("Leads to: " + ", ".join(f"`{path}`" for path in step["writes"]))
    return "\n\n".join(parts) + "\n"


def _seen_from(folder: Path, path: Path) -> str:
    """The steps run in the recipe's folder, wherever the recipe was made from."""
    folder, path = folder.resolve(), path.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
