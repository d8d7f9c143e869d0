"""The Board: submitting runs, finding them, and looking after the store."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from dispatch.board.backend import Backend
from dispatch.board.fleet_control import FleetControl
from dispatch.board.run import Run
from dispatch.model.errors import Refused, check_choice
from dispatch.model.states import Mode, RunStatus
from dispatch.model.times import Period, When
from dispatch.model.values import Source, amount
from dispatch.model.views.cards import CardView
from dispatch.model.views.runs import RunQuestions, RunSummary
from dispatch.settings import Settings
from dispatch.store import records
from dispatch.store.queries import card_queries, questions, run_queries
from dispatch.store.store import database_for

if TYPE_CHECKING:
    from dispatch.board.registry.schedules import Schedules
    from dispatch.board.registry.tokens import Tokens
    from dispatch.board.registry.workflows import Workflows
    from dispatch.model.views.costs import CostReport
    from dispatch.store.copies.backup import BackupContents, Restored


_MOST_RUNS_NAMED = 10
# A statement takes only so many ids.
_RUNS_EXPLAINED_AT_ONCE = 1000


class CheckedStage(TypedDict):
    id: str
    role: str | None
    worker: str
    queue: str
    mode: Mode
    depends_on: list[str]


class Pruned(TypedDict):
    runs: list[str]
    # How many were deleted. None for a dry run.
    blobs: int | None


@dataclass(frozen=True)
class CheckReport:
    workflow_id: str
    stages: list[CheckedStage]
    warnings: list[str]
    # Files and folders that snapshots leave out.
    left_out: list[str]


class Board(FleetControl):
    """Get one from `Board.open()`. It may be used from several threads."""

    @classmethod
    def open(
        cls,
        *,
        home: str | PathLike[str] | None = None,
        store_url: str | None = None,
        broker_url: str | None = None,
        lease_seconds: float | None = None,
    ) -> "Board":
        """What is not given comes from the environment, then dispatch.toml."""
        settings = Settings.load(
            home=home, store_url=store_url, broker_url=broker_url, lease_seconds=lease_seconds
        )
        return cls(Backend(settings))

    def close(self) -> None:
        """Close connections. Runs go on."""
        self._backend.close()

    @property
    def home(self) -> Path:
        """The folder of the local store and the fleet's files. It is made if need be."""
        return self._settings.make_home()

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Runs

    def check(
        self,
        workflow: Source,
        runtime_map: Source | Sequence[Source] | None = None,
        *,
        goal: str = "",
        mode: Mode | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> CheckReport:
        """Compile and preflight without storing anything. Raises BadInput with every problem."""
        from dispatch.board.moves.starting import check_here, compile_request

        compiled = compile_request(self._settings, workflow, runtime_map, goal, mode, parameters)
        warnings = check_here(self._backend, compiled)
        stages = []
        for stage in compiled.plan.all_stages():
            role = compiled.plan.roles[stage.role]
            stages.append(
                CheckedStage(
                    id=stage.id,
                    role=role.name,
                    worker=role.worker,
                    queue=role.queue,
                    mode=role.mode,
                    depends_on=stage.depends_on,
                )
            )
        left_out = sorted({str(path) for path in compiled.bundle.left_out})
        return CheckReport(compiled.plan.workflow_id, stages, warnings, left_out)

    def submit(
        self,
        workflow: Source,
        runtime_map: Source | Sequence[Source] | None = None,
        *,
        goal: str = "",
        mode: Mode | None = None,
        parameters: Mapping[str, Any] | None = None,
        key: str | None = None,
        budget_usd: float | None = None,
    ) -> Run:
        """Start a run from paths or dicts. Of several maps, later ones override roles of earlier ones.

        The same request with the same `key` returns the same run. Raises BadInput with every problem.
        """
        from dispatch.board.moves.starting import compile_request, start_run

        compiled = compile_request(self._settings, workflow, runtime_map, goal, mode, parameters)
        run_id, warnings = start_run(self._backend, compiled, key, budget_usd, None)
        return Run(self._backend, run_id, warnings)

    def run(self, name: str) -> Run:
        """The run with this id or unique prefix, or the `last` one."""
        with self._store.read() as connection:
            return Run(self._backend, run_queries.find_run(connection, name))

    def run_to_answer(self, name: str) -> Run:
        """Like `run`, for `approve`, `reject` and `complete`. It refuses `last` while several runs wait."""
        if name == "last":
            with self._store.read() as connection:
                waiting = run_queries.runs_needing_a_person(connection, None, _MOST_RUNS_NAMED + 1)
            if len(waiting) > 1:
                names = ", ".join(waiting[:_MOST_RUNS_NAMED])
                if len(waiting) > _MOST_RUNS_NAMED:
                    names += " and more"
                raise Refused(f"several runs wait for a person, so name the one you mean: {names}")
        return self.run(name)

    def runs(
        self,
        *,
        status: RunStatus | Literal["stalled"] | None = None,
        workflow: str | None = None,
        search: str = "",
        since: When | None = None,
        until: When | None = None,
        before: float | None = None,
        limit: int = 50,
    ) -> list[RunSummary]:
        """Newest first. For the next page, pass the last one's `created_at` as `before`.

        `since` and `until` bound when a run was submitted. Each is text as for `--since`, such as "7d", or a date,
        a datetime, a timedelta or seconds since the epoch.
        The status "stalled" picks the running runs that no node will move.
        """
        check_choice("status", status, [*get_args(RunStatus), "stalled"])
        wants_stalled = status == "stalled"
        with self._store.read() as connection:
            found = run_queries.list_runs(
                connection,
                status="running" if wants_stalled else status,
                workflow=workflow,
                search=search,
                submitted=Period.parse(since, until, self._store.now(connection)),
                before=before,
                limit=None if wants_stalled else limit,
            )
            explainer = self._backend.explainer(connection)
            for start in range(0, len(found), _RUNS_EXPLAINED_AT_ONCE):
                explainer.explain_runs(found[start : start + _RUNS_EXPLAINED_AT_ONCE])
        if wants_stalled:
            return [run for run in found if run.stalled][:limit]
        return found

    def questions(self, run: str | None = None, *, limit_per_run: int = 20) -> list[RunQuestions]:
        """What `dispatch inbox` prints: every run that asks something of a person, oldest first."""
        with self._store.read() as connection:
            if run is None:
                run_ids = run_queries.runs_needing_a_person(connection, None, None)
            else:
                run_ids = [run_queries.find_run(connection, run)]
            found = [questions.of_run(connection, run_id, limit_per_run) for run_id in run_ids]
        return [each for each in found if each.question_count]

    def inbox(
        self, *, after: str | None = None, limit: int | None = None, limit_per_run: int = 100
    ) -> dict[str, list[CardView]]:
        """The first `limit_per_run` cards of each run that wait for a person, by run id, oldest run first.

        A page has `limit` runs. For the next page, pass the last one's id as `after`.
        `Run.iter_cards(state="waiting")` has all of a run's.
        """
        inbox = {}
        with self._store.read() as connection:
            explainer = self._backend.explainer(connection)
            if after is not None:
                after = run_queries.find_run(connection, after)
            for run_id in run_queries.runs_needing_a_person(connection, after, limit):
                rows = card_queries.cards_needing_a_person(connection, run_id, limit_per_run)
                inbox[run_id] = explainer.explained(rows)
        return inbox

    def costs(
        self,
        run: str | None = None,
        *,
        workflow: str | None = None,
        since: When | None = None,
        until: When | None = None,
    ) -> "CostReport":
        """Spend by run, role and model. `since` and `until` are as for `runs`, and bound when it was spent."""
        from dispatch.board.reads.cost_report import cost_report
        from dispatch.store.queries.spending import Spending

        with self._store.read() as connection:
            period = Period.parse(since, until, self._store.now(connection))
            run_id = None if run is None else run_queries.find_run(connection, run)
            return cost_report(Spending(connection, period, run_id, workflow).entries(), period)

    def records(self, namespace: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """What cards have put in `Context.records` for the whole store."""
        return records.all_records(self._store, "", namespace, prefix)

    # Starting from anywhere

    @cached_property
    def workflows(self) -> "Workflows":
        """Workflows that are kept in the store, and started by name."""
        from dispatch.board.registry.workflows import Workflows

        return Workflows(self._backend)

    @cached_property
    def schedules(self) -> "Schedules":
        """Schedules that start registered workflows."""
        from dispatch.board.registry.schedules import Schedules

        return Schedules(self._backend)

    @cached_property
    def tokens(self) -> "Tokens":
        """Named tokens for the web board."""
        from dispatch.board.registry.tokens import Tokens

        return Tokens(self._backend)

    # Keeping the store

    def import_run(self, folder: str | PathLike[str], *, take_over: bool = False) -> Run:
        """Bring in a run that `Run.export` wrote. Unless `take_over`, its old store must give up an unfinished one."""
        from dispatch.board.transfer.imports import import_run

        return Run(self._backend, import_run(self._store, Path(folder), take_over=take_over))

    def backup(self, file: str | PathLike[str], *, move: bool = False) -> "BackupContents":
        """Write the whole store, as it is at one moment, to a file. With `move`, the store is closed for good."""
        from dispatch.store.copies.backup import back_up

        store_file = self._settings.store_file
        if store_file and not store_file.exists():
            raise Refused(f"there is no store at {store_file}, so there is nothing to back up")
        # Not `self._store`, which would refuse a store that has yet to be migrated.
        with closing(database_for(self._settings)) as database:
            return back_up(database, Path(file), move=move)

    def restore(self, file: str | PathLike[str]) -> "Restored":
        """Fill this empty store from a backup of either kind. Unless that was a move, its schedules are paused."""
        from dispatch.store.copies.backup import restore

        contents = restore(self._store, Path(file))
        for run_id in contents["unfinished"]:
            self._backend.environments.keep(run_id)
        return contents

    def migrate(self) -> tuple[str | None, str]:
        """Upgrade the store to this version of Dispatch. Returns its format's version before and after."""
        from dispatch.store import schema

        with closing(database_for(self._settings)) as database:
            return schema.migrate(database)

    def prune(self, older_than_days: float, *, dry_run: bool = False) -> Pruned:
        """Delete runs that ended this long ago, and blobs that nothing refers to any more."""
        from dispatch.store import pruning

        age_seconds = amount(older_than_days, "the age") * 86400
        with self._store.read() as connection:
            old = pruning.prunable_runs(connection, self._store.now(connection) - age_seconds)
        if dry_run:
            return {"runs": old, "blobs": None}
        deleted = [run_id for run_id in old if pruning.delete_run(self._store, run_id)]
        # This comes second, because a deleted run may have been the last to take from an earlier one.
        pruning.delete_leftovers(self._store)
        for run_id in deleted:
            shutil.rmtree(self._settings.home / "runs" / run_id, ignore_errors=True)
            self._backend.environments.forget(run_id)
        return {"runs": deleted, "blobs": pruning.delete_unused_blobs(self._store)}
