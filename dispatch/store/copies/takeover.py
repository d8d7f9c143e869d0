"""A new run that begins with copies of an earlier run's finished stages.

The copies make it whole by itself, so either run can be pruned, exported or moved. Artifacts are not copied, as
blobs are stored by hash. The cards are written as an import's are: in chunks, and the run's own row last.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, Table, select

from dispatch.model.errors import Refused
from dispatch.model.states import UNFINISHED, Mode, State
from dispatch.model.workflow.plan import Plan, Stage
from dispatch.model.workflow.spec import Spec
from dispatch.store import shared_results
from dispatch.store.copies.transfer import ChunkedLoad, Row
from dispatch.store.dataflow import inputs
from dispatch.store.moves import bulk, creation
from dispatch.store.queries import card_queries, run_queries
from dispatch.store.rows import IDLE_GROUP
from dispatch.store.sql.statements import among
from dispatch.store.store import Store
from dispatch.store.tables import cards, edges, events, lines, records, to_json
from dispatch.store.transaction import Transaction

# Each may have an output of many megabytes.
_ROWS_PER_READ = 100
# A copy holds nothing of its call, and has cost the new run nothing.
_CLEARED = dict.fromkeys(
    (
        *("lease", "lease_until", "stop_at", "permit", "reserved_usd", "cache_key"),
        *("attempt_cost_usd", "last_charge", "unpriced_model", "checkpoint"),
    )
)


@dataclass
class EarlierStage:
    path: str
    state: State
    # It failed, and the run went on.
    continued: bool
    role: str
    spec: Spec
    result: dict[str, Any]
    # These change if the stage, or a card below it, is retried.
    version: tuple[int, float | None]
    depends_on: list[str]
    # Of its own card and all below: their ids, and by role how many have completed.
    card_ids: "array[int]" = field(default_factory=lambda: array("q"))
    completed: Counter[str] = field(default_factory=Counter)
    roles: set[str] = field(default_factory=set)
    modes: set[Mode] = field(default_factory=set)

    @property
    def is_live(self) -> bool:
        """Whether all its work was real. A mock or a dry run may have taken it over from a live run."""
        return self.modes == {"live"} or self.result.get("taken_live", False)


def earlier_stages(store: Store, run_id: str) -> dict[str, EarlierStage]:
    """This reads an outline of every card, a page at a time."""
    with store.read() as connection:
        stages = _stages(connection, run_id)
        groups = select(*lines.c["id", "role", "mode"]).where(lines.c.run_id == run_id)
        group_of = {group.id: group for group in connection.execute(groups)}
        ids = array(
            "q", connection.scalars(select(cards.c.id).where(cards.c.run_id == run_id).order_by(cards.c.id))
        )
    for start in range(0, len(ids), bulk.CHUNK_CARDS):
        page = select(*cards.c["id", "path", "line_id", "state"]).where(
            among(cards.c.id, ids[start : start + bulk.CHUNK_CARDS])
        )
        with store.read() as connection:
            rows = connection.execute(page.order_by(cards.c.id)).all()
        for card_id, path, line_id, state in rows:
            stage = stages[_stage_of(path)]
            stage.card_ids.append(card_id)
            # In a run that goes on, a role may have got its first card since they were read.
            if group := group_of.get(line_id):
                stage.roles.add(group.role)
                stage.modes.add(group.mode)
                stage.completed[group.role] += state == "completed"
    return stages


def _stages(connection: Connection, run_id: str) -> dict[str, EarlierStage]:
    is_stage = (cards.c.run_id == run_id, cards.c.parent_id == 0)
    columns = cards.c["path", "state", "kept_as", "spec", "result", "attempt", "finished_at"]
    rows = connection.execute(select(*columns, lines.c.role).where(*is_stage, lines.c.id == cards.c.line_id))
    dependencies = card_queries.stage_dependencies(connection, run_id)
    return {
        row.path: EarlierStage(
            path=row.path,
            state=row.state,
            continued=row.kept_as == "continued",
            role=row.role,
            spec=row.spec,
            result=row.result or {},
            version=(row.attempt, row.finished_at),
            depends_on=dependencies[row.path],
        )
        for row in rows
    }


def _stage_of(path: str) -> str:
    return path.partition("/")[0]


class Takeover(ChunkedLoad):
    """`plan.roles` must have those of the cards that are copied."""

    def __init__(
        self,
        store: Store,
        run_id: str,
        plan: Plan,
        budget_usd: float | None,
        earlier_id: str,
        taken: Mapping[str, EarlierStage],
    ) -> None:
        with store.read() as connection:
            self._now = store.now(connection)
        super().__init__(store, {"id": run_id, "key": None, "created_at": self._now})
        self._plan = plan
        self._today = {stage.id: stage for stage in plan.stages}
        self._budget_usd = budget_usd
        self._earlier_id = earlier_id
        self._taken = taken
        self._card_ids = array("q", sorted(each for stage in taken.values() for each in stage.card_ids))
        # The copies, by their card group in the earlier run and their state.
        self._counts: Counter[tuple[int, State]] = Counter()
        self.woken_queues: set[str] = set()

    def create(self) -> None:
        if any("earlier_run" in stage.spec for stage in self._plan.stages):
            shared_results.share(self._store, self._earlier_id, self._run_id)
        self.load(self._lines_of, self._refuse_if_changed)

    def _lines_of(self, table: str) -> Iterator[str]:
        """Logs stay with the earlier run."""
        readers = {
            "lines": self._groups,
            "cards": self._cards,
            "edges": self._edges,
            "events": self._signals,
            "records": self._records,
        }
        if table in readers:
            yield from (str(to_json(row)) for row in readers[table]())

    def _groups(self) -> Iterator[Row]:
        roles = {role for stage in self._taken.values() for role in stage.roles}
        with self._store.read() as connection:
            earlier = select(lines).where(lines.c.run_id == self._earlier_id).order_by(lines.c.id)
            rows = connection.execute(earlier).mappings().all()
        for row in rows:
            if row["role"] in roles:
                settings = creation.group_settings(self._run_id, row["role"], self._plan.roles[row["role"]])
                yield {**row, **settings, **IDLE_GROUP, "run_id": self._run_id}

    def _cards(self) -> Iterator[Row]:
        for row in self._rows(cards, cards.c.id, self._card_ids):
            if row["state"] in UNFINISHED:
                raise self._changed(row["path"])
            self._counts[row["line_id"], row["state"]] += 1
            if "earlier_run" in row["spec"]:
                del row["spec"]["earlier_run"]
            if not row["parent_id"]:
                row["spec"] = self._stage_spec(row["spec"], self._today[row["path"]])
            if row["result"]:
                row["result"] = self._result(row["result"])
                if not row["parent_id"]:
                    row["result"]["taken_live"] = self._taken[row["path"]].is_live
            times = {"started_at": row["started_at"] and self._now, "finished_at": self._now}
            yield row | _CLEARED | times | {"run_id": self._run_id, "cost_usd": 0.0}

    def _stage_spec(self, earlier: Spec, today: Stage) -> Spec:
        """The card shows what it was asked, but a `revise` that runs again asks for today's stage."""
        spec = earlier.copy()
        if "loops" in today.spec:
            spec["loops"] = today.spec["loops"]
            spec["for_later_tries"] = today.spec
        return spec

    def _result(self, earlier: dict[str, Any]) -> dict[str, Any]:
        result = {"taken_from": self._earlier_id, **earlier}
        if "accepted" in result:
            # A try belongs to the stage that asked for it. If that runs again, its verdict is open again.
            result["accepted"] = [each for each in result["accepted"] if _stage_of(each[1]) in self._taken]
        return result

    def _edges(self) -> Iterator[Row]:
        """Those between stages are today's."""
        stage_ids = {stage.card_ids[0] for stage in self._taken.values()}
        children = array("q", (each for each in self._card_ids if each not in stage_ids))
        return self._rows(edges, edges.c.card_id, children)

    def _signals(self) -> Iterator[Row]:
        """Who approved what, and when."""
        for row in self._rows(events, events.c.card_id, self._card_ids, events.c.kind == "signalled"):
            yield row | {"run_id": self._run_id}

    def _records(self) -> Iterator[Row]:
        ours = select(records.c.id, records.c.key, records.c.written_by).where(
            records.c.scope == self._earlier_id
        )
        ids = array("q")
        with self._store.read() as connection:
            for record_id, key, writer in connection.execute(ours.order_by(records.c.id)):
                # A record that does not name its stage is from an earlier release, whose keys mostly start with it.
                if _stage_of(key if writer in (None, self._earlier_id) else writer) in self._taken:
                    ids.append(record_id)
        for row in self._rows(records, records.c.id, ids):
            yield row | {"scope": self._run_id}

    def _rows(self, table: Table, key: Any, ids: "array[int]", *where: Any) -> Iterator[Row]:
        size = _ROWS_PER_READ if key is table.c.get("id") else bulk.CHUNK_CARDS
        for start in range(0, len(ids), size):
            page = select(table).where(among(key, ids[start : start + size]), *where)
            with self._store.read() as connection:
                rows = list(map(dict, connection.execute(page.order_by(*table.primary_key)).mappings()))
                if table is cards:
                    for row in rows:
                        row["spec"] = inputs.self_contained(connection, self._earlier_id, row["spec"])
            yield from rows

    def _refuse_if_changed(self) -> None:
        """The pages were read one by one, so they fit together only if nothing has moved since the first."""
        with self._store.read() as connection:
            run_queries.run_summary(connection, self._earlier_id)
            now = _stages(connection, self._earlier_id)
        for path, stage in self._taken.items():
            if path not in now or now[path].version != stage.version:
                raise self._changed(path)

    def _changed(self, path: str) -> Refused:
        return Refused(f'"{path}" of {self._earlier_id} changed while it was being taken over. Try again.')

    def _add_run(self, transaction: Transaction) -> None:
        creation.add_run(transaction, self._run_id, self._plan, None, self._budget_usd)
        for (group_id, state), number in self._counts.items():
            transaction.count(self._new_ids[lines][group_id], state, None, None, number)
        taken = {
            path: transaction.card(self._new_ids[cards][each.card_ids[0]])
            for path, each in self._taken.items()
        }
        for card in taken.values():
            transaction.event(card, "taken_over", {"from": self._earlier_id})
        creation.add_stages(transaction, self._run_id, self._plan, taken)
        self.woken_queues = transaction.woken_queues
