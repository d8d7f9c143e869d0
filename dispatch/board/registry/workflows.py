"""`Board.workflows`: workflows that are kept in the store with their code, and started by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, get_args

from dispatch.board.backend import Backend
from dispatch.board.run import Run
from dispatch.model.errors import BadInput, Problem, check_choice
from dispatch.model.names import registered_name
from dispatch.model.security.callers import Author, name_of
from dispatch.model.states import Mode
from dispatch.model.values import Source, amount, as_given_by
from dispatch.model.views.registry import WorkflowView
from dispatch.store.registry import schedules, workflows

if TYPE_CHECKING:
    from dispatch.fleet.registered import RegisteredWorkflow


class Workflows:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def register(
        self,
        name: str,
        workflow: Source,
        runtime_map: Source | Sequence[Source] | None = None,
        *,
        goal: str = "",
        mode: Mode | None = None,
        budget_usd: float | None = None,
    ) -> WorkflowView:
        """Store today's files as the workflow's next version. It is checked as for `Board.submit`."""
        from dispatch.board.moves import starting
        from dispatch.compiler.registration import compile_registration
        from dispatch.fleet.registered import RegisteredWorkflow
        from dispatch.store.blobs import put_spooled, read_blob

        registered_name(name, "workflow")
        check_choice("mode", mode, get_args(Mode))
        if budget_usd is not None:
            amount(budget_usd, "the budget")
        backend = self._backend
        maps = starting.as_list(runtime_map)
        made = compile_registration(
            workflow, maps, goal=goal or "", mode=mode, budget_usd=budget_usd, settings=backend.settings
        )
        warnings = starting.check_here(backend, made.compiled)
        warnings += starting.unknown_approvers(backend, made.compiled.plan)
        put_spooled(backend.store, made.compiled.bundle.blobs)
        view = WorkflowView(
            name=name,
            version=0,
            description=made.description,
            parameters=made.parameters,
            mode=mode,
            budget_usd=budget_usd,
            registered_at=0,
            registered_by=name_of(None),
        )
        self._refuse_to_break_schedules(
            RegisteredWorkflow(view, made.definition, partial(read_blob, backend.store))
        )
        backend.environments.keep_for_workflow(name)
        with backend.store.write() as transaction:
            view.registered_at = transaction.now
            view.version = workflows.add_version(transaction, view, made.definition.model_dump(mode="json"))
        return replace(view, warnings=warnings)

    def start(
        self,
        name: str,
        *,
        parameters: Mapping[str, Any] | None = None,
        key: str | None = None,
        goal: str | None = None,
        budget_usd: float | None = None,
        by: Author = None,
    ) -> Run:
        """Start a run of the latest version. The same `key` with the same parameters returns the same run.

        If `by` is a Caller, no parameter can name a file or a repository, and this process's variables do not count.
        """
        from dispatch.board.moves import starting
        from dispatch.fleet.registered import RegisteredWorkflow

        backend = self._backend
        workflow = RegisteredWorkflow.latest(backend.store, name)
        compiled = starting.compile_registered(backend, workflow, as_given_by(by, parameters), goal, by)
        if budget_usd is None:
            budget_usd = workflow.definition.budget_usd
        run_id, warnings = starting.start_run(backend, compiled, key, budget_usd, by)
        return Run(backend, run_id, warnings)

    def all(self) -> list[WorkflowView]:
        """The latest version of each, by name."""
        with self._backend.store.read() as connection:
            return workflows.all_views(connection)

    def get(self, name: str) -> WorkflowView:
        """Its latest version. Raises NotFound."""
        with self._backend.store.read() as connection:
            return workflows.view_of(connection, name)

    def remove(self, name: str) -> None:
        """Its runs go on. It is refused while it has schedules."""
        with self._backend.store.write() as transaction:
            workflows.remove(transaction, name)
        self._backend.environments.forget_workflow(name)

    def _refuse_to_break_schedules(self, workflow: "RegisteredWorkflow") -> None:
        from dispatch.fleet.environments import Environment
        from dispatch.model.workflow.plan import as_given

        settings = self._backend.settings
        with self._backend.store.read() as connection:
            ours = [
                each for each in schedules.all_schedules(connection) if each.workflow == workflow.view.name
            ]
        for schedule in ours:
            given = as_given(**schedule.parameters, read_blob=workflow.read_blob)
            try:
                workflow.compile(settings, Environment.here(settings), given)
            except BadInput as error:
                raise BadInput(
                    *(Problem(str(each), f'the schedule "{schedule.name}"') for each in error.problems),
                    f"Nothing was registered. To go ahead, first: dispatch schedule remove {schedule.name}",
                ) from None
