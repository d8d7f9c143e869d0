"""What a repair card remembers: all that was handed in, ruled or paid for, as records of its run."""

from collections.abc import Sequence
from dataclasses import asdict

from dispatch import Context, RunnerFunction, digest
from workers.repair.documents import Document
from workers.repair.models import calls
from workers.repair.models.endpoints import Endpoint
from workers.repair.names import Stage
from workers.repair.process.files import stamped
from workers.repair.rules.governance import Ruling

_ask_in_runner = RunnerFunction[calls.ModelQuestion, Document]("workers.repair.models.calls:ask_in_runner")


class RepairRecords:
    def __init__(self, card: Context) -> None:
        self._card = card
        self._artefacts, self._rulings, self._answers, self._ledger = (
            card.records(f"repair/{digest(card.path)[:16]}/{name}")
            for name in ("artefacts", "rulings", "answers", "ledger")
        )

    def hand_in(self, slot: str, document: Document) -> None:
        self._artefacts.put(slot, document)

    def handed_in(self) -> dict[str, Document]:
        return dict(self._artefacts.scan())

    def rule(self, ruling: Ruling) -> None:
        self._rulings.put(str(ruling.subject), asdict(ruling))

    def rulings(self) -> dict[str, Ruling]:
        return {subject: Ruling(**ruling) for subject, ruling in self._rulings.scan()}

    def ask_once(self, stage: Stage, request: Document, endpoints: Sequence[Endpoint], slot: str) -> Document:
        """Models are asked again only by a new attempt, and only if the card still lacks what they failed to write."""
        # Not keyed by the prompt: a new release's wording must not change an answer that people acted on.
        question = f"{slot}/{digest(request['payload'])}/"
        key = f"{question}{self._card.attempt}"
        runs = dict(self._answers.scan(question))
        is_settled = runs and (
            key in runs
            or stage == "review"
            or any(calls.answer_in(run, stage) for run in runs.values())
            or self._artefacts.get(slot) is not None
        )
        if not is_settled:
            models = [endpoint.model_dump(mode="json") for endpoint in endpoints]
            asked = calls.ModelQuestion(stage=stage, request=request, endpoints=models)
            runs[key] = self._answers.put(key, _ask_in_runner(self._card, asked))
        return calls.model_run([result for run in runs.values() for result in run["results"]])

    def extend_ledger(self, entries: Sequence[Document], *, is_waiting: bool) -> list[Document]:
        """Record the entries that earlier calls have not, and return them all."""
        known: dict[str, Document] = dict(self._ledger.scan())
        iteration = 0
        for entry in entries:
            if entry["stage"] == "problem_space_intake":
                iteration += 1
            # To the autonomous loop a wait is the end, but a card goes on from there.
            is_false_end = (
                is_waiting and entry["stage"].startswith("autonomy_") and entry["status"] != "complete"
            )
            if not is_false_end and (key := digest([iteration, entry])) not in known:
                known[key] = self._ledger.put(key, stamped(entry))
                self._card.log(f"{entry['stage']}: {entry['status']}")
        return list(known.values())
