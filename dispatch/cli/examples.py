"""The examples that `dispatch init` copies."""

import os
import shutil
from pathlib import Path

from dispatch.model.errors import Refused

_SUBMIT = "dispatch submit workflow.yaml --map runtime-map.yaml --wait"

# Each folder of examples/, with the commands that run it.
FIRST_COMMANDS = {
    "starter": [_SUBMIT],
    "tickets": [_SUBMIT],
    "issue-to-patch": ["cat README.md"],
    "showcase": [_SUBMIT],
    "evaluation": ["dispatch eval tickets.yaml --adapter adapter --baseline none"],
    "ci-gate": ["python stand_in.py dispatch eval tickets.yaml --baseline baseline --fail-on worse"],
    "harbor": ["dispatch eval run.yaml"],
    "refinement": ["dispatch refine refine.yaml --max-rounds 3"],
    "repair": [_SUBMIT],
    "kernels": [_SUBMIT],
    "extension": [
        "pip install .",
        "dispatch kernels task-run --task sine --config offline.toml --baseline linear-demo",
    ],
}
# Left by pip, which compiles the examples, and by running one in a checkout.
_LEFTOVERS = {"__pycache__", ".dispatch", ".env"}


def copy_example(name: str, folder: Path) -> list[Path]:
    """Copy all of an example's files, or none if any is in the way. Returns their paths within the folder."""
    from dispatch.files import data_folder

    example = data_folder("examples") / name
    files = [path.relative_to(example) for path in sorted(example.rglob("*")) if path.is_file()]
    files = [file for file in files if _LEFTOVERS.isdisjoint(file.parts)]
    # A link to nowhere would be written through, and a file in a folder's place would stop us halfway.
    taken = [folder / file for file in files if os.path.lexists(folder / file)]
    subfolders = {folder / parent for file in files for parent in file.parents}
    taken += sorted(each for each in subfolders if os.path.lexists(each) and not each.is_dir())
    if taken:
        raise Refused(f"nothing was written, as these exist: {', '.join(map(str, taken))}")
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(example / file, folder / file)
    return files
