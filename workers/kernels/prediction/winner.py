"""The kernel of a run that predictions are made with, and the rows that it was scored on."""

import math
from dataclasses import dataclass

from dispatch import BadInput, NotFound, Refused, Run, unknown_name
from workers.kernels.data.datasets import TRAINING_DATA_ARTIFACT, TrainingData
from workers.kernels.records import CandidateBundle
from workers.kernels.results.archive import Entry
from workers.kernels.results.stage import StageResults, stage_results
from workers.kernels.sandbox.executor import KernelExecutor


@dataclass(frozen=True)
class Winner:
    run: Run
    results: StageResults
    entry: Entry

    @property
    def candidate(self) -> CandidateBundle:
        return self.entry.candidate

    def require_its_sandbox(self, executor: KernelExecutor) -> None:
        """Code that ran in a sandbox on the fleet must not run without one here."""
        evidence = self.entry.evidence
        if self.candidate.is_plain_tree or evidence is None or not evidence.was_sandboxed:
            return
        if not executor.isolation.bubblewrap:
            raise Refused(
                f"the run kept the code of {self.candidate.name} in a sandbox, and there is none here, because "
                f"{executor.isolation.why_not}. Install bubblewrap, or accept the risk with --allow-unsandboxed."
            )

    def training_data(self) -> TrainingData | None:
        """None for a task that has no one set of rows, and for a run of format 0001."""
        held_out = self.results.cards_of_part("held-out")
        cards = [
            card
            for card in self.results.cards
            if TRAINING_DATA_ARTIFACT in card.artifacts and card not in held_out
        ]
        contents = {self.run.artifact(card.stage, TRAINING_DATA_ARTIFACT) for card in cards}
        return TrainingData.model_validate_json(contents.pop()) if len(contents) == 1 else None


def winner_of(run: Run, stage: str | None, wanted: str | None) -> Winner:
    """`wanted` is a candidate's name or the start of its id. Without it, the best accepted one wins."""
    if run.summary().status == "running":
        raise Refused(
            f"the run {run.id} is still running, so its best kernel may change. Wait for it, or cancel it."
        )
    results = stage_results(run, stage)
    entries = results.archive.entries()
    if wanted:
        return Winner(run, results, _named(entries, wanted))
    ranked = [entry for entry in entries if entry.is_ranked]
    if not ranked:
        raise BadInput(
            f"no kernel of the run {run.id} was both accepted and scored. To use another, name it with --candidate."
        )
    return Winner(run, results, max(ranked, key=_score))


def _score(entry: Entry) -> float:
    # An older run may have scored on Kernaut's grid. The fitted score beside it says better how a kernel predicts.
    fitted = entry.evaluation.as_fitted() if entry.evaluation else None
    return fitted.score if fitted else -math.inf


def _named(entries: list[Entry], wanted: str) -> Entry:
    matches = [entry for entry in entries if entry.candidate.name == wanted]
    matches = matches or [entry for entry in entries if entry.candidate.candidate_id.startswith(wanted)]
    if not matches:
        raise NotFound(unknown_name("candidate", wanted, [entry.candidate.name for entry in entries]))
    if len(matches) > 1:
        ids = ", ".join(entry.candidate.candidate_id for entry in matches)
        raise BadInput(f'"{wanted}" fits several candidates. Give one of their ids: {ids}')
    return matches[0]
