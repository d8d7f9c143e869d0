import json
import shutil

import pytest
from click.testing import CliRunner

from dispatch.cli import cli
from tests.repair.loading import SAMPLES


class Samples:
    """A working folder that holds the samples, and `dispatch meta-harness` run there in this process."""

    def __init__(self, project):
        self.folder = project.folder
        self.write = project.write
        shutil.copytree(SAMPLES, self.folder, dirs_exist_ok=True)

    def __getitem__(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def changed(self, name, **changes):
        """The name of a copy of a sample with other values."""
        copy = f"{name}-{len(list(self.folder.iterdir()))}"
        self.write(f"{copy}.json", self[name] | changes)
        return copy

    def run(self, command, *words, code=0, **files):
        """Each keyword is a flag with a sample's name, or with a list of them."""
        flags = [
            word
            for flag, names in files.items()
            for name in ([names] if isinstance(names, str) else names)
            for word in (f"--{flag.replace('_', '-')}", f"{name}.json")
        ]
        done = CliRunner().invoke(cli, ["meta-harness", command, *words, *flags], catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    def data(self, *words, **options):
        return json.loads(self.run(*words, **options).stdout)["data"]

    def refusal(self, *words, **files):
        return self.run(*words, code=2, **files).stderr

    def process(self, *words, **changes):
        files = {
            "brief": "brief",
            "world": "world-v1",
            "task_run": "run-low",
            "operation_plan": "plan-full",
            "governance_proposal": "proposal",
            "governance_decision": "decision-run-only",
        }
        return self.data("process", "Find out why allergen labels fail.", *words, **files | changes)

    def autonomous(self, queued, *words, world="world-v1"):
        """`queued` has a run, a plan and a decision for each iteration."""
        runs, plans, decisions = zip(*queued, strict=True) if queued else ((), (), ())
        return self.data(
            *("autonomous", "--task-file", "task.md", *words),
            brief="brief",
            world=world,
            task_run=runs,
            operation_plan=plans,
            governance_proposal=["proposal"] * len(queued),
            governance_decision=decisions,
        )

    def compare(self, baseline_world, baseline_run, candidate_world, candidate_run, *words):
        return self.data(
            *("compare", "--output", "out", *words),
            brief="brief",
            baseline_world=baseline_world,
            baseline_run=baseline_run,
            candidate_world=candidate_world,
            candidate_run=candidate_run,
        )

    def ledger(self, folder="out"):
        return list(map(json.loads, (self.folder / folder / "process_ledger.jsonl").read_text().splitlines()))

    def files_in(self, folder):
        root = self.folder / folder
        return sorted(
            str(path.relative_to(root))
            for path in root.rglob("*")
            if path.is_file() and path.name != ".dispatch-output"
        )


@pytest.fixture
def samples(project):
    return Samples(project)
