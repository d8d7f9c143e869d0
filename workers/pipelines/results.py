"""A stored evaluation, read through the Python API."""

import json
from collections.abc import Iterator
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

from dispatch import BadInput, Board, CardDetail, Refused, Run, mark_as_output, unknown_name
from workers.pipelines.launch import STAGE
from workers.pipelines.outputs import LOG_ARTIFACT
from workers.pipelines.schedules import RECORDS, Design
from workers.pipelines.suite import trial_key
from workers.pipelines.summary import json_line


class Evaluation:
    def __init__(self, run: Run, stage: str = STAGE) -> None:
        self.run = run
        self.stage = stage

    @classmethod
    def find(cls, board: Board, name: str) -> "Evaluation":
        """RUN, or RUN:STAGE for a run with several evaluations."""
        run_name, _, stage = name.partition(":")
        run = board.run(run_name)
        stages = [card.stage for card in run.poll().cards if card.worker == "eval"]
        if stage:
            if run.card(stage).worker != "eval":
                raise BadInput(unknown_name("evaluation", stage, stages))
            return cls(run, stage)
        if not stages:
            raise BadInput(f"{run.id} has no evaluation")
        if len(stages) > 1 and STAGE not in stages:
            raise BadInput(f"{run.id} has several evaluations ({', '.join(stages)}). Name one as RUN:STAGE.")
        return cls(run, STAGE if STAGE in stages else stages[0])

    @property
    def name(self) -> str:
        return self.run.id if self.stage == STAGE else f"{self.run.id}:{self.stage}"

    @cached_property
    def card(self) -> CardDetail:
        return self.run.card(self.stage)

    @property
    def has_results(self) -> bool:
        card = self.card
        return card.state in ("completed", "planned") or (
            card.error is not None and card.error.code in ("FAILING_ALIKE", "ALL_RUNS_FAILED")
        )

    @property
    def summary(self) -> dict[str, Any]:
        if not self.has_results:
            move = "retry" if self.card.state in ("failed", "blocked", "cancelled") else "poll"
            raise Refused(
                f"{self.name} has no results yet: it is {self.card.state}. Run: dispatch {move} {self.run.id} --wait"
            )
        return dict(self.card.output)

    @cached_property
    def design(self) -> Design:
        for key, value in self.run.records(RECORDS, self.stage):
            if key == self.stage:
                return Design(**value)
        raise Refused(f"{self.name} has not begun")

    def rows(self) -> Iterator[dict[str, Any]]:
        """The lines of results.jsonl."""
        for name in sorted(name for name in self.card.artifacts if name.startswith("results")):
            yield from map(json.loads, BytesIO(self.run.artifact(self.stage, name)))

    def tasks(self) -> dict[str, dict[str, Any]]:
        rows = map(json.loads, self.run.artifact(self.stage, "tasks.jsonl").splitlines())
        return {str(row["id"]): row for row in rows}

    def acting_card(self, row: dict[str, Any]) -> str:
        """Its path in the run `design.acted_in`."""
        return f"{self.design.acted_in.stage}/{trial_key(row['id'], row['repeat'])}/act"

    def save_log(self, board: Board, row: dict[str, Any], target: Path) -> Path:
        return board.run(self.design.acted_in.run_id).save_artifact(
            self.acting_card(row), LOG_ARTIFACT, target
        )

    def write(self, board: Board, folder: Path) -> None:
        """results.jsonl, summary.json, and the agents' logs under logs/."""
        summary = self.summary
        make_output_folder(folder)
        with (folder / "results.jsonl").open("wb") as lines:
            for row in self.rows():
                if row["log"]:
                    target = folder.absolute() / "logs" / trial_key(row["id"], row["repeat"]) / row["log"]
                    row["log"] = str(self.save_log(board, row, target))
                lines.write(json_line(row))
        (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def make_output_folder(folder: Path) -> None:
    # One that holds the user's own files must stay in snapshots.
    if not (folder.is_dir() and any(folder.iterdir())):
        mark_as_output(folder)
