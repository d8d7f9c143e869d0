"""The process as a card, which waits on the board for whatever it lacks.

Everything handed in, ruled or paid for is a record of the run, and each call replays the rules over those
records. So a lost node, a cancel or a retry loses nothing and asks no model twice.
"""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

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
    digest,
)
from workers.llm import model_problems
from workers.meta_harness.process import artefacts, asking, writing
from workers.meta_harness.process.account import Process
from workers.meta_harness.process.autonomy import Supervisor
from workers.meta_harness.process.desk import Desk, Wait
from workers.meta_harness.process.documents import Document, as_json, process_id_for
from workers.meta_harness.process.endpoints import Endpoint, check_prices, endpoint_of
from workers.meta_harness.process.governance import Ruling
from workers.meta_harness.process.limits import Limits
from workers.meta_harness.process.names import ARTEFACTS, Stage
from workers.meta_harness.process.passes import Pass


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
    # Without it, the card makes one pass.
    autonomous: Limits | None = None


class RepairWorker(Worker[RepairConfig]):
    config_type = RepairConfig
    queue = "meta-harness"

    def preflight(self, check: Preflight) -> None:
        models = self._models(check.map_section("backends"))
        self.config.models = {
            stage: [each.described() for each in listed] for stage, listed in models.items()
        }
        configs = [endpoint.config for listed in models.values() for endpoint in listed]
        for config in configs:
            if config.api_key_env:
                check.secret(config.api_key_env)
        self.paid = not all(config.is_free for config in configs)
        if self.config.autonomous and self.config.autonomous.max_cost_usd is not None:
            check_prices(models)
        for card in check.cards:
            self._given(card.params)

    def preflight_node(self, check: NodeCheck) -> None:
        for listed in self._models().values():
            for problem in (
                each for endpoint in listed for each in model_problems(endpoint.config, self.environment)
            ):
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
        supplied = card.params | card.inputs
        # A rehearsed stage hands on a placeholder, or evidence that it made up.
        real = {kind: supplied[kind] for kind in ARTEFACTS if artefacts.resembles(kind, supplied.get(kind))}
        process, result, _ = self._replay(card, real, Desk(asking.ask_in_turn, rulings={}))
        return _completed(card, process, result, map(writing.stamped, process.ledger))

    def submit(self, card: Context) -> Outcome:
        desk = Desk(
            partial(_ask_once, card),
            models=self._models(),
            handed_in=dict(_records(card, "artefacts").scan()),
            rulings={subject: Ruling(**ruling) for subject, ruling in _records(card, "rulings").scan()},
        )
        process, result, wait = self._replay(card, card.params | card.inputs, desk)
        ledger = _extend_ledger(card, process, is_waiting=wait is not None)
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
                _records(card, "artefacts").put(card.handle["slots"][kind], document)
                card.log(f"{signal.by} handed in the {artefacts.spoken(kind)}")
        elif signal and signal.kind != "complete":
            ruling = Ruling(signal.kind, signal.by, verified=True, note=signal.note, subject=signal.subject)
            _records(card, "rulings").put(str(signal.subject), asdict(ruling))
        return self.submit(card)

    @classmethod
    def check_signal(cls, card: Card, signal: Signal) -> Iterable[str]:
        try:
            if signal.kind == "complete":
                _artefacts_in(card, signal)
        except BadInput as error:
            yield from map(str, error.problems)

    def _replay(
        self, card: Context, supplied: Mapping[str, Any], desk: Desk
    ) -> tuple[Process, Document, Wait | None]:
        given = self._given(supplied)
        brief, world = given.pop("brief", None), given.pop("world", None)
        desk.queues = {kind: deque([document]) for kind, document in given.items()}
        task, limits = _task_of(card), self.config.autonomous
        process_id = self.config.process_id or process_id_for(task)[:100]
        process = Process(task, process_id, desk, limits, makes_packages=True)
        if limits:
            supervisor = Supervisor(process, limits, brief, world)
            result = supervisor.run()
            return process, result | {"world": result["selected_world"]}, supervisor.last.wait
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
        if found := artefacts.faults(given):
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


def _records(card: Context, what: str) -> Any:
    return card.records(f"repair/{digest(card.path)[:16]}/{what}")


def _ask_once(
    card: Context, stage: Stage, request: Document, endpoints: Sequence[Endpoint], slot: str
) -> Document:
    asked = {
        "stage": stage,
        "request": request,
        "endpoints": [each.model_dump(mode="json") for each in endpoints],
    }
    # Not keyed by the prompt: a new release's wording must not change an answer that people have acted on.
    key, answers = f"{slot}/{digest(request['payload'])}", _records(card, "answers")
    run: Document = answers.get(key) or answers.put(key, card.run(f"{asking.__name__}:ask_in_runner", asked))
    return run


def _extend_ledger(card: Context, process: Process, *, is_waiting: bool) -> list[Document]:
    """Record the entries that earlier calls have not, and return them all."""
    records = _records(card, "ledger")
    known: dict[str, Document] = dict(records.scan())
    iteration = 0
    for entry in process.ledger:
        iteration += entry["stage"] == "problem_space_intake"
        is_provisional = (
            is_waiting and entry["stage"].startswith("autonomy_") and entry["status"] != "complete"
        )
        if not is_provisional and (key := digest([iteration, entry])) not in known:
            known[key] = records.put(key, writing.stamped(entry))
            card.log(f"{entry['stage']}: {entry['status']}")
    return list(known.values())


def _completed(card: Context, process: Process, result: Document, ledger: Iterable[Document]) -> Completed:
    folder, world = card.workdir / "repair", result["world"]
    writing.write_files(folder, writing.files_of(process) | ({"world.json": as_json(world)} if world else {}))
    writing.append_to_ledger(folder / writing.LEDGER, ledger)
    errors = (result.get("last_result", result).get("governance") or {}).get("errors")
    summary = result["status"] + (f": {'; '.join(errors)}" if errors else "")
    return Completed(summary, result, {path.name: card.save(path) for path in sorted(folder.iterdir())})
