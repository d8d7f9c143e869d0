"""`Run.rerun`: a new run with today's files, which takes over what does not depend on one stage."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dispatch.board.backend import Backend
from dispatch.board.moves import starting
from dispatch.board.moves.rerun_choices import EarlierRun, RerunChoices
from dispatch.compiler.documents import load
from dispatch.fleet.registered import RegisteredWorkflow
from dispatch.model.errors import Refused
from dispatch.model.security.callers import Author
from dispatch.model.states import Mode
from dispatch.model.values import Source, amount, as_given_by
from dispatch.model.wording.advice import Advice, Option
from dispatch.model.workflow.spec import EarlierResults
from dispatch.store.blobs import read_blob
from dispatch.store.copies import takeover
from dispatch.store.moves import chunks, upgrades
from dispatch.store.queries import run_queries
from dispatch.validation import Findings


class Rerun:
    """Making one compiles today's files and decides what to take. Nothing is stored until `start`."""

    def __init__(
        self,
        backend: Backend,
        earlier_id: str,
        stage: str,
        *,
        workflow: Source | None = None,
        runtime_map: Source | Sequence[Source] | None = None,
        goal: str | None = None,
        mode: Mode | None = None,
        parameters: Mapping[str, Any] | None = None,
        budget_usd: float | None = None,
        by: Author = None,
    ) -> None:
        self._backend = backend
        store = backend.store
        upgrades.upgrade_run(store, earlier_id)
        chunks.finish(store, earlier_id)
        with store.read() as connection:
            summary = run_queries.run_summary(connection, earlier_id)
            origin = run_queries.origin_of(connection, earlier_id)
            roles = run_queries.roles_of(connection, earlier_id)
        self._budget_usd = summary.budget_usd if budget_usd is None else amount(budget_usd, "the budget")

        self._by = by
        submitted = origin.submitted_parameters(partial(read_blob, store))
        changed = as_given_by(by, parameters)
        goal = summary.goal if goal is None else goal
        if origin.registered and not (workflow or runtime_map or mode):
            latest = RegisteredWorkflow.latest(store, origin.registered.name)
            given, warnings = _still_declared(submitted, [each.name for each in latest.view.parameters])
            self._compiled = starting.compile_registered(backend, latest, given | changed, goal, by)
        else:
            workflow = workflow or origin.workflow_file
            maps = starting.as_list(runtime_map) or origin.map_files
            if workflow is None or maps is None:
                missing, option = ("workflow", "--workflow") if workflow is None else ("runtime map", "--map")
                raise Refused(
                    f"{earlier_id} did not get its {missing} from a file. Give today's with {option}."
                )
            given, warnings = _still_declared(submitted, _parameters_of(workflow))
            self._compiled = starting.compile_request(
                backend.settings, workflow, maps, goal, mode or origin.mode, given | changed
            )
        self._earlier = EarlierRun(earlier_id, origin, roles, takeover.earlier_stages(store, earlier_id))
        self._choices = RerunChoices(self._earlier, self._compiled.plan, stage, self._read_blob)
        warnings += starting.check_here(backend, self._compiled)
        if summary.status in ("running", "waiting"):
            warnings.append(
                Advice(
                    f"{earlier_id} has not ended, so what is left of it can happen in both runs. To stop it: ",
                    Option("cancel", f"dispatch cancel {earlier_id}"),
                )
            )
        self.report = self._choices.report()
        self.report.warnings = warnings

    def start(self) -> str:
        """Returns the new run's id."""
        plan, choices, earlier = self._compiled.plan, self._choices, self._earlier
        plan.origin.rerun = self.report.model_dump() | {"warnings": []}
        for taken in choices.taken.values():
            # A card needs its role, even one that today's workflow no longer has.
            plan.roles |= {key: earlier.roles[key] for key in taken.roles - plan.roles.keys()}
        for stage in plan.stages:
            if stage.id in choices.taken_in_part:
                stage.spec["earlier_run"] = EarlierResults(run_id=earlier.id, redone=choices.redone_names)
        run_id = starting.prepare_run(self._backend, self._compiled, self._by)
        copy = takeover.Takeover(
            self._backend.store, run_id, plan, self._budget_usd, earlier.id, choices.taken
        )
        try:
            copy.create()
        except Refused:
            self._backend.environments.forget(run_id)
            raise
        self.report.warnings += self._backend.waker.wake(copy.woken_queues)
        return run_id

    def _read_blob(self, reference: str) -> bytes:
        blobs = self._compiled.bundle.blobs
        return blobs.read(reference) if reference in blobs else read_blob(self._backend.store, reference)


def _parameters_of(workflow: Source) -> list[str]:
    # A workflow that cannot be read is reported when it is compiled.
    loaded = load(workflow, "workflow", Findings())
    declared = loaded.content.get("parameters") if loaded else None
    return list(declared) if isinstance(declared, dict) else []


def _still_declared(given: Mapping[str, Any], declared: list[str]) -> tuple[dict[str, Any], list[str]]:
    """The parameters that the workflow still takes, and a warning for each of the others."""
    kept = {name: value for name, value in given.items() if name in declared}
    return kept, [f'the workflow no longer has the parameter "{name}"' for name in given if name not in kept]
