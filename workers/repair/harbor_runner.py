"""The runner that a package's job.yaml names: `python -m THIS_MODULE agent/input.json`.

It runs the input's plan, or one from the input's models, and brings the package's files up to date.
"""

import sys
from pathlib import Path

from dispatch import BadInput, DispatchError, Problem
from dispatch.files import read_document
from workers.repair import harbor
from workers.repair.models.calls import answer_in, ask_in_turn, errors_in
from workers.repair.models.endpoints import endpoint_of
from workers.repair.process.files import write_files
from workers.repair.rules import artefacts, requests, schemas


def run_package(input_file: Path) -> str:
    task = read_document(input_file)
    if found := schemas.problems(schemas.PACKAGE_INPUT, task):
        raise BadInput(*(Problem(each, str(input_file)) for each in found))
    brief, allowed, plan = task["brief"], task["allowed_operations"], task.get("operation_plan")
    worlds = [artefacts.usable("world", world, str(input_file)) for world in task["worlds"]]
    if plan is None and task["models"]:
        endpoints = [endpoint_of(model) for model in task["models"]]
        asked = ask_in_turn("operation", requests.for_plan(brief, worlds, allowed), endpoints)
        if (plan := answer_in(asked, "operation")) is None:
            raise BadInput(*errors_in(asked))
    made = harbor.package(
        brief, worlds, plan, task_id=task["task_id"], allowed=allowed, models=task["models"]
    )
    write_files(input_file.absolute().parent.parent, made.files)
    return made.status


if __name__ == "__main__":
    try:
        print(run_package(Path(sys.argv[1] if sys.argv[1:] else "agent/input.json")))
    except DispatchError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
