"""The process as a card, which waits on the board for whatever it lacks.

Each call replays the rules over the card's records, so a lost node, a cancel or a retry loses nothing.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from pydantic import field_validator

from dispatch import (
    BadInput,
    Card,
    Completed,
    Config,
    Context,
    NodeCheck,
    Outcome,
    Preflight,
    ShippedPath,
    Signal,
    Waiting,
    Worker,
)
from workers.llm import model_problems, set_up_model
from workers.repair.documents import Document, as_json, process_id_for
from workers.repair.models import calls
from workers.repair.models.endpoints import Endpoint, check_prices, endpoint_of
from workers.repair.names import ARTEFACTS, Stage
from workers.repair.process import files
from workers.repair.process.autonomy import AutonomousLoop
from workers.repair.process.limits import AutonomyLimits
from workers.repair.process.passes import Pass
from workers.repair.process.sources import ArtefactSources, Wait
from workers.repair.process.state import RepairProcess
from workers.repair.records import RepairRecords
from workers.repair.rules import artefacts
from workers.repair.rules.governance import Ruling


class RepairConfig(Config):
    process_id: str | None = None
    # A stage's input or param of the same name comes first.
    brief: ShippedPath | None = None
    world: ShippedPath | None = None
    task_run: ShippedPath | None = None
    operation_plan: ShippedPath | None = None
    governance_proposal: ShippedPath | None = None
    governance_decision: ShippedPath | None = None
    # One model for a stage, or a list to try in turn.
    models: dict[Stage, Any] = {}
    backends: dict[str, Any] = {}
    # Without it, the card makes one pass.
    autonomous: AutonomyLimits | None = None

    @field_validator("autonomous", mode="before")
    @classmethod
    def _from_switch(cls, written: Any) -> Any:
        return ({} if written else None) if isinstance(written, bool) else written


class RepairWorker(Worker[RepairConfig]):
    config_type = RepairConfig
    queue = "meta-harness"

    def preflight(self, check: Preflight) -> None:
        models = self._models({**check.map_section("backends"), **self.config.backends})
        self.config.models = {
            stage: [each.described() for each in listed] for stage, listed in models.items()
        }
        configs = [endpoint.config for listed in models.values() for endpoint in listed]
        for config in configs:
            set_up_model(self, check, config)
        self.paid = not all(config.is_free for config in configs)
        if self.config.autonomous and self.config.autonomous.max_cost_usd is not None:
            check_prices(models)
        for card in check.cards:
            self._given(card.params)

    def preflight_node(self, check: NodeCheck) -> None:
        for endpoint in chain.from_iterable(self._models().values()):
            for problem in model_problems(endpoint.config, self.environment):
                check.problem(problem)

    def plan(self, card: Context) -> Any:
        given = [
            kind for kind in ARTEFACTS if kind in card.inputs | card.params or getattr(self.config, kind)
        ]
        return {
            "task": _task_of(card),
            "given": given,
            "missing": [kind for kind in ARTEFACTS if kind not in given],
            "models": {stage: [each.name for each in listed] for stage, listed in self._models().items()},
            "autonomous": self.config.autonomous and self.config.autonomous.model_dump(),
        }

    def synthesize(self, card: Context) -> Completed:
        """The rules really run on what was given, but no model is asked and nobody approves anything."""
        real = card.params | {
            name: each for name, each in card.inputs.items() if not artefacts.is_made_up(each)
        }
        process, result, _ = self._replay(card, real, ArtefactSources(calls.ask_in_turn, rulings={}))
        return _completed(card, process, result, map(files.stamped, process.ledger))

    def submit(self, card: Context) -> Outcome:
        records = RepairRecords(card)
        sources = ArtefactSources(
            records.ask_once, {}, self._models(), records.handed_in(), records.rulings()
        )
        process, result, wait = self._replay(card, card.params | card.inputs, sources)
        ledger = records.extend_ledger(process.ledger, is_waiting=wait is not None)
        if wait is None:
            return _completed(card, process, result, ledger)
        return Waiting(
            "approval" if wait.subject else "evidence",
            handle={"slots": wait.slots, "context": wait.context},
            message=f"{wait.state}: {wait.message}",
            details={"status": wait.state, "needs": list(wait.slots) or ["approval"], **wait.details},
            subject=wait.subject,
        )

    def poll(self, card: Context) -> Outcome:
        signal = card.signal
        if signal and signal.kind == "complete":
            for kind, document in _artefacts_in(card, signal).items():
                RepairRecords(card).hand_in(card.handle["slots"][kind], document)
                card.log(f"{signal.by} handed in the {artefacts.spoken(kind)}")
        elif signal and signal.kind != "complete":
            ruling = Ruling(signal.kind, signal.by, verified=True, note=signal.note, subject=signal.subject)
            RepairRecords(card).rule(ruling)
        return self.submit(card)

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        try:
            if signal.kind == "complete":
                _artefacts_in(card, signal)
        except BadInput as error:
            yield from map(str, error.problems)

    def _replay(
        self, card: Context, supplied: Mapping[str, Any], sources: ArtefactSources
    ) -> tuple[RepairProcess, Document, Wait | None]:
        given = self._given(supplied)
        brief, world = given.pop("brief", None), given.pop("world", None)
        sources.queues = {kind: deque([document]) for kind, document in given.items()}
        task, limits = _task_of(card), self.config.autonomous
        process_id = self.config.process_id or process_id_for(task)[:100]
        process = RepairProcess(task, process_id, sources, limits, makes_packages=True)
        if limits:
            loop = AutonomousLoop(process, limits, brief, world)
            result = loop.run()
            return process, result | {"world": result["selected_world"]}, loop.last.wait
        only = Pass(process).run(brief, world)
        status = only.wait.state if only.wait else only.result["status"]
        return process, {"world": world, **only.result, "status": status}, only.wait

    def _given(self, supplied: Mapping[str, Any]) -> dict[str, Document]:
        given = {}
        for kind in ARTEFACTS:
            if supplied.get(kind) is not None:
                given[kind] = artefacts.usable(kind, supplied[kind], f"the stage's {kind}")
            elif path := getattr(self.config, kind):
                given[kind] = artefacts.read(kind, path)
        if found := artefacts.faults(given | {"is_ranked": self.config.autonomous is not None}):
            raise BadInput(*found)
        return given

    def _models(self, backends: Mapping[str, Any] | None = None) -> dict[Stage, list[Endpoint]]:
        return {
            stage: [
                endpoint_of(spec, backends, self.environment)
                for spec in (written if isinstance(written, list) else [written])
            ]
            for stage, written in self.config.models.items()
        }


def _task_of(card: Context) -> str:
    return card.instruction.strip() or card.goal.strip() or card.path


def _artefacts_in(card: Card, signal: Signal) -> dict[str, Document]:
    return artefacts.handed_in(signal.evidence, card.handle["slots"], card.handle["context"])


def _completed(
    card: Context, process: RepairProcess, result: Document, ledger: Iterable[Document]
) -> Completed:
    folder, world = card.workdir / "repair", result["world"]
    texts = files.files_of(process)
    if world:
        texts["world.json"] = as_json(world)
    files.write_files(folder, texts)
    files.append_to_ledger(folder / files.LEDGER, ledger)
    errors = (result.get("last_result", result).get("governance") or {}).get("errors")
    summary = result["status"] + (f": {'; '.join(errors)}" if errors else "")
    return Completed(summary, result, {path.name: card.save(path) for path in sorted(folder.iterdir())})
