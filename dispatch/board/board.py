"""The Board: submitting runs, finding them, and running the fleet."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from dispatch.board import keys
from dispatch.board.explain import Explainer
from dispatch.board.run import Run
from dispatch.board.statistics import FleetStatistics
from dispatch.board.waking import Waker
from dispatch.fleet.local import LocalFleet
from dispatch.fleet.webhooks import signing_key
from dispatch.model import bounds
from dispatch.model.errors import BadInput, unknown_name
from dispatch.model.role import queue_name
from dispatch.model.states import Mode, RunStatus
from dispatch.model.values import amount
from dispatch.model.views import CardView, LimitView, NodeView, QueueView, RunSummary
from dispatch.settings import Settings
from dispatch.store import creation, fleet_state, pruning, queries, records
from dispatch.store.store import Store, database_for

if TYPE_CHECKING:
    from dispatch.board.submitting import LocalChecks
    from dispatch.compiler.compile import Compiled

Source = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class CheckReport:
    workflow_id: str
    # Each with its id, role, worker, queue, mode and depends_on.
    stages: list[dict[str, Any]]
    warnings: list[str]
    # Files and folders that snapshots leave out.
    left_out: list[str]


class Board:
    """Get one from `Board.open()`. It may be used from several threads."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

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
        return cls(
            Settings.load(home=home, store_url=store_url, broker_url=broker_url, lease_seconds=lease_seconds)
        )

    def close(self) -> None:
        """Close connections. Runs go on."""
        if "_local_checks" in vars(self):
            self._local_checks.close()
        if "_waker" in vars(self):
            self._waker.close()
        if "_store" in vars(self):
            self._store.database.close()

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
    ) -> CheckReport:
        """Compile and preflight without storing anything. Raises BadInput with every problem."""
        compiled, warnings = self._compile(workflow, runtime_map, goal, mode)
        stages = [
            {
                "id": stage.id,
                "role": role.name,
                "worker": role.worker,
                "queue": role.queue,
                "mode": role.mode,
                "depends_on": stage.depends_on,
            }
            for stage in compiled.plan.stages
            for role in [compiled.plan.roles[stage.role]]
        ]
        return CheckReport(
            compiled.plan.workflow_id, stages, warnings, sorted(set(map(str, compiled.bundle.left_out)))
        )

    def submit(
        self,
        workflow: Source,
        runtime_map: Source | Sequence[Source] | None = None,
        *,
        goal: str = "",
        mode: Mode | None = None,
        key: str | None = None,
        budget_usd: float | None = None,
    ) -> Run:
        """Start a run from paths or dicts. Of several maps, later ones override roles of earlier ones."""
        from dispatch.board.submitting import new_run_id, store_bundle

        if budget_usd is not None:
            amount(budget_usd, "the budget")
        if key is not None:
            if not key or not key.isprintable() or len(key) > bounds.PATH_CHARS:
                raise BadInput(f"a key must be one line of 1 to {bounds.PATH_CHARS} characters")
            with self._store.read() as connection:
                existing = queries.run_with_key(connection, key)
            if existing:
                self._refuse_other_request(key, existing, self._plan(workflow, runtime_map, goal, mode))
                self._waker.keep_going()
                return Run(self, existing)
        compiled, warnings = self._compile(workflow, runtime_map, goal, mode)
        if self._settings.embedded:
            signing_key(self._settings)
        store_bundle(compiled, self._store)
        self._waker.replace_stale_fleet()
        run_id = new_run_id()
        self._waker.keep_environment(run_id)
        with self._store.write() as ledger:
            run = Run(self, creation.create_run(ledger, run_id, compiled.plan, key, budget_usd))
        if key is not None and run.id != run_id:
            # Another submit took the key meanwhile.
            self._waker.forget_environment(run_id)
            self._refuse_other_request(key, run.id, compiled)
        run.warnings = warnings + self._waker.wake(ledger.woken_queues)
        return run

    def run(self, name: str) -> Run:
        """The run with this id or unique prefix, or the `last` one."""
        with self._store.read() as connection:
            return Run(self, queries.find_run(connection, name))

    def runs(
        self,
        *,
        status: RunStatus | None = None,
        search: str = "",
        before: float | None = None,
        limit: int = 50,
    ) -> list[RunSummary]:
        """Newest first. For the next page, pass the last one's `created_at` as `before`."""
        with self._store.read() as connection:
            return queries.list_runs(connection, status, search, before, limit)

    def inbox(self, *, limit_per_run: int = 100) -> dict[str, list[CardView]]:
        """Every card that waits for a person, by run id."""
        with self._store.read() as connection:
            explainer = Explainer(connection, self._store.now(connection), self._waker.is_starting)
            return {
                run_id: explainer.explained(
                    list(
                        queries.card_rows(
                            connection, *queries.waiting_for_people(run_id), limit=limit_per_run
                        )
                    )
                )
                for run_id in queries.runs_needing_a_person(connection)
            }

    def records(self, namespace: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """What cards have put in `Context.records` for the whole store."""
        return records.all_records(self._store, "", namespace, prefix)

    def import_run(self, folder: str | PathLike[str]) -> Run:
        """Bring in a run that `Run.export` wrote from another store."""
        from dispatch.board.exporting import import_run

        return Run(self, import_run(self._store, Path(folder)))

    def prune(self, older_than_days: float, *, dry_run: bool = False) -> dict[str, Any]:
        """Delete runs that ended this long ago, and blobs that nothing refers to any more."""
        with self._store.read() as connection:
            old = pruning.prunable_runs(
                connection, self._store.now(connection) - amount(older_than_days, "the age") * 86400
            )
        if dry_run:
            return {"runs": old, "blobs": None}
        pruning.delete_leftovers(self._store)
        deleted = [run_id for run_id in old if pruning.delete_run(self._store, run_id)]
        for run_id in deleted:
            shutil.rmtree(self._settings.home / "runs" / run_id, ignore_errors=True)
            self._waker.forget_environment(run_id)
        return {"runs": deleted, "blobs": pruning.delete_unused_blobs(self._store)}

    # The whole fleet

    def queues(self) -> list[QueueView]:
        with self._store.read() as connection:
            return fleet_state.queue_views(connection, self._store.now(connection))

    def nodes(self) -> list[NodeView]:
        with self._store.read() as connection:
            return fleet_state.live_nodes(connection, self._store.now(connection))

    def limits(self) -> list[LimitView]:
        with self._store.read() as connection:
            return fleet_state.limit_views(connection, self._store.now(connection))

    @cached_property
    def statistics(self) -> FleetStatistics:
        return FleetStatistics(self._store)

    def pause(self, queue: str) -> None:
        """Start no more cards on a queue. Running cards, polls and stops go on."""
        with self._store.write() as ledger:
            fleet_state.set_paused(ledger, queue_name(queue), True)

    def resume(self, queue: str) -> None:
        with self._store.write() as ledger:
            fleet_state.set_paused(ledger, queue_name(queue), False)
        self._waker.wake([queue])

    # This machine's nodes

    def up(
        self, *, slots: int | None = None, scale: Mapping[str, int | tuple[int, int]] | None = None
    ) -> dict[str, tuple[int, int]]:
        """Keep nodes running until `down`. `scale` gives queues slots of their own, fixed or (least, most)."""
        ranges = {
            queue_name(queue): (size, size) if isinstance(size, int) else size
            for queue, size in (scale or {}).items()
        }
        for least, most in [*ranges.values(), (1, 1 if slots is None else slots)]:
            if not 0 <= least <= most <= bounds.SLOTS:
                raise BadInput(f"slots must be between 0 and {bounds.SLOTS:,}, and MIN at most MAX")
        # What would stop the nodes should stop this command.
        signing_key(self._settings)
        self.nodes()
        return LocalFleet(self._settings).up(slots, ranges).scale

    def down(self) -> int:
        """Drain and stop this machine's nodes. Returns how many processes that was."""
        return LocalFleet(self._settings).down() if self._settings.home.is_dir() else 0

    @cached_property
    def _store(self) -> Store:
        return Store(database_for(self._settings))

    @cached_property
    def _waker(self) -> Waker:
        return Waker(self._settings, self._store)

    @cached_property
    def _local_checks(self) -> "LocalChecks":
        from dispatch.board.submitting import LocalChecks

        return LocalChecks(self._settings)

    def _refuse_other_request(self, key: str, run_id: str, compiled: "Compiled") -> None:
        with self._store.read() as connection:
            keys.refuse_other_request(connection, key, run_id, compiled.plan)

    def _compile(
        self, workflow: Source, runtime_map: Source | Sequence[Source] | None, goal: str, mode: Mode | None
    ) -> tuple["Compiled", list[str]]:
        compiled = self._plan(workflow, runtime_map, goal, mode)
        return compiled, [*map(str, compiled.warnings), *self._local_checks.run(compiled)]

    def _plan(
        self, workflow: Source, runtime_map: Source | Sequence[Source] | None, goal: str, mode: Mode | None
    ) -> "Compiled":
        from dispatch.compiler.compile import compile_run

        if mode is not None and mode not in get_args(Mode):
            raise BadInput(unknown_name("mode", mode, get_args(Mode)))
        maps = (
            []
            if runtime_map is None
            else [runtime_map]
            if isinstance(runtime_map, str | PathLike | Mapping)
            else list(runtime_map)
        )
        return compile_run(workflow, maps, goal=goal or "", mode=mode, settings=self._settings)
