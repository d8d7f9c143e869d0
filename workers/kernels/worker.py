"""The `kernel` worker: verifies, scores or tunes one candidate a card. The work itself is done in a runner."""

import json
from typing import Any, Literal

from pydantic import Field

from dispatch import (
    BadInput,
    Completed,
    Context,
    DispatchError,
    Failed,
    NodeCheck,
    Outcome,
    Preflight,
    ShippedPath,
    Worker,
    unknown_name,
)
from workers.base.answers import bare_answer, object_with
from workers.kernels.candidates.files import parse_candidate, read_candidate
from workers.kernels.config import TaskConfig, report_problems
from workers.kernels.records import CandidateBundle
from workers.kernels.results.archive import Entry
from workers.kernels.results.verdicts import summary_of, verdict_of
from workers.kernels.tasks.options import BUILT_IN
from workers.kernels.tuning.space import Space

IN_RUNNER = "workers.kernels.in_runner"


class KernelConfig(TaskConfig):
    # By default: evaluate if there is data or a task, and otherwise verify.
    action: Literal["verify", "evaluate", "tune", "baselines"] | None = None
    # The candidate of cards that bring none, and a folder of those that cards may name.
    candidate: ShippedPath | None = None
    candidates: ShippedPath | None = None
    # For verifying without a task.
    dimension: int = Field(2, ge=1, le=10_000)
    seed: int = Field(0, ge=0)
    stress: bool = True
    plot: bool = True
    space: Space | None = None
    budget: int = Field(16, ge=1, le=64)
    adaptive: int = Field(16, ge=0, le=256)

    @property
    def names_a_task(self) -> bool:
        return self.task != "dataset" or bool(self.options)


class KernelWorker(Worker[KernelConfig]):
    config_type = KernelConfig
    queue = "kernels"
    paid = False
    preload = (IN_RUNNER,)

    @classmethod
    def diagnose(cls) -> list[tuple[str, bool, str]]:
        from workers.kernels.sandbox.warm import best_isolation

        isolation = best_isolation()
        return [("kernel isolation", isolation.bubblewrap is not None, str(isolation))]

    @property
    def shares_runners(self) -> bool:
        # Candidates run further in, and a runner takes a third of a second to start their sandboxes.
        return self.config.task in BUILT_IN and set(self.config.baselines) <= {"standard", "references"}

    def preflight(self, check: Preflight) -> None:
        config = self.config
        brings_data = bool(check.cards) and all("data" in card.inputs for card in check.cards)
        try:
            config.gather_options(self.path)
            config.action = config.action or ("evaluate" if config.names_a_task or brings_data else "verify")
            if not brings_data and (config.names_a_task or config.action != "verify"):
                config.check_task(check)
            config.ship_files(check)
            if config.candidate:
                read_candidate(config.candidate)
        except BadInput as error:
            report_problems(check, error)
        if config.candidates and not config.candidates.is_dir():
            check.problem("should be a folder of candidate files", "candidates")

    def preflight_node(self, check: NodeCheck) -> None:
        if self.config.task not in BUILT_IN:
            try:
                check.run(f"{IN_RUNNER}:check_task", self.config.task_request(self.path))
            except DispatchError as error:
                check.problem(str(error))

    def plan(self, card: Context) -> Any:
        return {"action": self.config.action, "task": self.config.task, "options": self.config.options}

    def synthesize(self, card: Context) -> Completed:
        summary = "Synthesized: no kernel was run."
        if self.config.action == "baselines":
            return Completed(summary, {"baselines": []})
        try:
            candidate = self._candidate(card)
        except BadInput:
            # In a rehearsal, the stage before may have made up its result too.
            candidate = CandidateBundle.from_tree("synthesized", {"op": "base", "kind": "rbf"})
        return Completed(summary, verdict_of(Entry(candidate)) | {"synthesized": True, "detail": summary})

    def submit(self, card: Context) -> Outcome:
        config, action = self.config, self.config.action
        request = config.task_request(self.path) | config.model_dump(
            include={"baselines", "dimension", "seed", "stress", "plot", "space", "budget", "adaptive"}
        )
        if "data" in card.inputs:
            if not isinstance(card.inputs["data"], dict):
                raise BadInput('the input "data" should be an object with x and y')
            request["options"] = request["options"] | {"data": card.inputs["data"]}
        elif action == "verify" and not config.names_a_task:
            request["task"] = None
        if action != "baselines":
            output = card.run(
                f"{IN_RUNNER}:{action}", request | {"candidate": self._candidate(card).as_file()}
            )
            return Completed(summary_of(output), output)
        output = card.run(f"{IN_RUNNER}:baselines", request)
        if "rejected" in output:
            return Failed("BASELINE_REJECTED", output["rejected"])
        return Completed(output["conclusion"], output)

    def _candidate(self, card: Context) -> CandidateBundle:
        # `result` is the try that a revise loop asks about.
        offered = [
            card.inputs.get("candidate"),
            card.item,
            card.params.get("candidate"),
            card.inputs.get("result"),
        ]
        given = next((each for each in offered if each is not None), None)
        if given is None:
            if self.config.candidate is None:
                raise BadInput('the card has no candidate: give it as the input "candidate", or use for_each')
            return read_candidate(self.config.candidate)
        if isinstance(given, dict) and "source" not in given:
            given = given.get("output", given)
        given = object_with(given, "source", "best", "candidate") or bare_answer(given)
        for wrapper in ("best", "candidate"):
            if isinstance(given, dict) and "source" not in given:
                given = given.get(wrapper, given)
        if isinstance(given, str):
            if not given.lstrip().startswith("{"):
                return self._from_folder(given)
            try:
                given = json.loads(given)
            except (ValueError, RecursionError) as error:
                raise BadInput(f"the candidate is not valid JSON: {error}") from None
        return parse_candidate(given, "the candidate")

    def _from_folder(self, name: str) -> CandidateBundle:
        if (folder := self.config.candidates) is None:
            raise BadInput(
                f'"{name:.100}" is not a candidate. To name files, set candidates in the config to their folder.'
            )
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
        if name not in files:
            raise BadInput(unknown_name("candidate file", f"{name:.100}", files))
        return read_candidate(files[name])
