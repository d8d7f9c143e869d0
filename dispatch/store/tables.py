"""The schema. Times are seconds since the epoch by the database's clock."""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Double,
    Index,
    Integer,
    LargeBinary,
    Sequence,
    Text,
    TypeDecorator,
    column,
    desc,
    literal_column,
    text,
)
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

_encode = json.JSONEncoder(separators=(",", ":")).encode


def to_json(value: Any) -> str | None:
    return None if value is None else _encode(value)


def from_json(text: str | None) -> Any:
    return None if text is None else json.loads(text)


class Json(TypeDecorator[Any]):
    """JSON as ASCII text, which both databases accept whatever the strings in it hold."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Any) -> str | None:
        return to_json(value)

    def process_result_value(self, value: str | None, dialect: Any) -> Any:
        return from_json(value)


# SQLite makes only a plain INTEGER the row's own id.
_ID: Any = BigInteger().with_variant(Integer, "sqlite")


def _key() -> Any:
    return Field(primary_key=True, sa_type=_ID)


def _assigned_key() -> Any:
    return Field(primary_key=True, sa_type=_ID, sa_column_kwargs={"autoincrement": False})


def _column(kind: Any, *, optional: bool = False) -> Any:
    return Field(sa_type=kind, nullable=optional)


def _json() -> Any:
    return _column(Json, optional=True)


def _partial(name: str, *columns: Any, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where))


class _Record(SQLModel, registry=registry()):
    """Its own registry keeps our tables apart from those of a program that imports us."""


class RunRecord(_Record, table=True):
    __tablename__ = "runs"
    __table_args__ = (Index("runs_by_age", "created_at"), Index("runs_by_key", "key", unique=True))

    id: str = Field(primary_key=True)
    key: str | None
    workflow_id: str
    goal: str = _json()
    status: str
    # Cards by state; waiting cards by their reason.
    counts: dict[str, int] = _json()
    roles: dict[str, Any] = _json()
    origin: dict[str, Any] = _json()
    budget_usd: float | None = _column(Double, optional=True)
    cost_usd: float = _column(Double)
    unknown_cost_attempts: int
    # By role, the most that an attempt has cost, or null while none has said.
    highest_costs: dict[str, float | None] = _json()
    created_at: float = _column(Double)
    finished_at: float | None = _column(Double, optional=True)


# The groups that need slots, and those that need a poll or a stop. A query must spell these as the index does.
NEEDS_SLOTS = "to_admit + to_resume > 0"
NEEDS_POLLS = "to_poll + to_stop > 0"


class CardGroupRecord(_Record, table=True):
    """The cards of one run, role and priority. Nodes choose among groups, so a claim never scans cards."""

    __tablename__ = "lines"
    __table_args__ = (
        Index("lines_by_run", "run_id", "role", "priority", unique=True),
        _partial("lines_active", "queue", where="active"),
        _partial(
            "lines_for_slots", "queue", desc(column("priority")), "submitted_at", "id", where=NEEDS_SLOTS
        ),
        _partial(
            "lines_for_polls", "queue", desc(column("priority")), "submitted_at", "id", where=NEEDS_POLLS
        ),
    )

    id: int = _assigned_key()
    run_id: str
    role: str
    priority: int
    role_digest: str
    worker: str
    queue: str
    mode: str
    paid: bool
    stoppable: bool
    limit_name: str
    concurrency: int | None
    per_minute: float | None = _column(Double, optional=True)
    cost_per_card_usd: float | None = _column(Double, optional=True)
    # Ready cards by `claim_as`, running cards, and pending stops. `active` if any is above zero.
    to_admit: int
    to_resume: int
    to_poll: int
    running: int
    to_stop: int
    active: bool
    # When its run was submitted. Nodes serve the oldest runs first.
    submitted_at: float = Field(sa_type=Double, sa_column_kwargs={"server_default": "0"})


class CardRecord(_Record, table=True):
    __tablename__ = "cards"
    __table_args__ = (
        # As one value, so that a planner with poor statistics cannot take another index and read the whole run.
        Index("cards_by_path", text("(run_id || '/' || path)"), unique=True),
        Index("cards_by_parent", "run_id", "parent_id", "id"),
        Index("cards_by_state", "run_id", "state", "id"),
        _partial("cards_ready", "line_id", "claim_as", "ready_at", "id", where="claim_as IS NOT NULL"),
        _partial("cards_leased", "lease_until", where="lease_until IS NOT NULL"),
        _partial("cards_due", "due_at", where="due_at IS NOT NULL"),
        _partial("cards_deadline", "deadline_at", where="deadline_at IS NOT NULL"),
        _partial("cards_to_stop", "line_id", "stop_at", where="stop_at IS NOT NULL"),
        _partial("cards_permits", "permit", where="permit IS NOT NULL"),
        _partial("cards_reserving", "run_id", "reserved_usd", where="reserved_usd IS NOT NULL"),
        _partial("cards_cached", "cache_key", where="cache_key IS NOT NULL"),
    )

    id: int = _assigned_key()
    run_id: str
    # The id of its card group.
    line_id: int = _column(BigInteger)
    # 0 for a stage.
    parent_id: int = _column(BigInteger)
    path: str

    state: str
    waiting_for: str | None
    step: str
    # Set exactly while the card is ready: to_admit, to_resume or to_poll.
    claim_as: str | None
    # Downstream of a dry run, so it is planned whatever its role's mode.
    dry: bool
    unmet_dependencies: int
    has_dependents: bool
    children: int
    open_children: int
    wake_on_any: bool
    # A child has settled since the card was last claimed.
    has_news: bool

    attempt: int
    retries: int
    retries_used: int
    # How often in a row the attempt's node was lost.
    losses: int
    backoff_seconds: float = _column(Double)
    deadline_seconds: float | None = _column(Double, optional=True)
    # Why a plain `retry` passes this card by: "result" or "dropped".
    kept_as: str | None

    lease: str | None
    lease_until: float | None = _column(Double, optional=True)
    ready_at: float | None = _column(Double, optional=True)
    # When a waiting card is next polled or retried.
    due_at: float | None = _column(Double, optional=True)
    deadline_at: float | None = _column(Double, optional=True)
    # When the worker's `cancel` is next due, while outside work is still to be stopped.
    stop_at: float | None = _column(Double, optional=True)
    stop_tries: int
    started_at: float | None = _column(Double, optional=True)
    finished_at: float | None = _column(Double, optional=True)

    # The limit under which the attempt counts.
    permit: str | None
    reserved_usd: float | None = _column(Double, optional=True)
    cost_usd: float | None = _column(Double, optional=True)
    attempt_cost_usd: float | None = _column(Double, optional=True)
    attempt_has_unknown_cost: bool
    # While that is so, the first model that the attempt paid at an unknown price.
    unpriced_model: str | None
    # The receipt of the latest charge, so that one which is sent again is not counted twice.
    last_charge: str | None
    # Set once the card has completed live.
    cache_key: str | None

    external_id: str | None = _json()
    stop_report: str | None = _json()
    signal: Any = _json()
    wait: Any = _json()
    error: Any = _json()
    spec: Any = _json()
    handle: Any = _json()
    checkpoint: Any = _json()
    # The summary, the artifacts, the source, and whether the output gathers the children's.
    result: Any = _json()
    # JSON, encoded by the node.
    output: str | None = _column(Text, optional=True)


class EdgeRecord(_Record, table=True):
    __tablename__ = "edges"
    __table_args__ = (Index("edges_by_dependency", "dependency_id"),)

    card_id: int = Field(primary_key=True, sa_type=BigInteger)
    dependency_id: int = Field(primary_key=True, sa_type=BigInteger)


class EventRecord(_Record, table=True):
    __tablename__ = "events"
    __table_args__ = (
        Index("events_by_run", "run_id", "id"),
        Index("events_by_card", "card_id"),
        _partial("events_of_costs", "kind", "at", where="kind = 'charged' OR kind = 'cost_unknown'"),
        {"sqlite_autoincrement": True},
    )

    id: int = _key()
    run_id: str
    card_id: int | None = _column(BigInteger, optional=True)
    at: float = _column(Double)
    kind: str
    attempt: int
    node: str | None
    detail: Any = _json()


class LogRecord(_Record, table=True):
    __tablename__ = "logs"
    __table_args__ = (
        Index("logs_by_run", "run_id", "id"),
        Index("logs_by_card", "card_id", "id"),
        {"sqlite_autoincrement": True},
    )

    id: int = _key()
    run_id: str
    card_id: int = _column(BigInteger)
    attempt: int
    text: str = _json()


class KeyedRecord(_Record, table=True):
    __tablename__ = "records"
    __table_args__ = (
        Index("records_by_key", "scope", "namespace", "key", unique=True),
        Index("records_in_order", "scope", "namespace", "id"),
    )

    id: int = _key()
    # A run's id, or "" for the whole store.
    scope: str
    namespace: str
    key: str
    value: Any = _json()


class BlobRecord(_Record, table=True):
    """Content by hash, in parts. Part 0 is written last, so it vouches for the others."""

    __tablename__ = "blobs"

    reference: str = Field(primary_key=True)
    part: int = Field(primary_key=True)
    used_at: float = _column(Double)
    content: bytes = _column(LargeBinary)


class NodeRecord(_Record, table=True):
    __tablename__ = "nodes"

    id: str = Field(primary_key=True)
    alive_until: float = _column(Double)
    report: dict[str, Any] = _json()


class PauseRecord(_Record, table=True):
    __tablename__ = "pauses"

    queue: str = Field(primary_key=True)


class PaceRecord(_Record, table=True):
    """When the next card may start, and the next request go out, under one limit name."""

    __tablename__ = "paces"

    name: str = Field(primary_key=True)
    next_start_at: float = _column(Double)
    next_request_at: float = _column(Double)
    held_until: float = _column(Double)


class NoticeRecord(_Record, table=True):
    """The webhook's outbox."""

    __tablename__ = "notices"
    __table_args__ = (Index("notices_due", "due_at"),)

    run_id: str = Field(primary_key=True)
    kind: str = Field(primary_key=True)
    raised_at: float = _column(Double)
    due_at: float = _column(Double)


class WebhookRecord(_Record, table=True):
    """One row, once a webhook has been set."""

    __tablename__ = "webhook"

    id: int = _assigned_key()
    # Notices that are raised before this are to be sent. Nodes that have the webhook keep moving it on.
    on_until: float = _column(Double)


class BulkMoveRecord(_Record, table=True):
    """A move of many cards that is being made in chunks. Until it is done, no card of its run starts."""

    __tablename__ = "bulk_moves"
    __table_args__ = (Index("bulk_moves_by_run", "run_id"),)

    id: int = _key()
    run_id: str
    # A run's moves are made in order, the urgent ones first.
    is_urgent: bool
    # The passes that are left.
    progress: Any = _json()
    # When a node takes it over, unless another chunk has been made by then.
    due_at: float = _column(Double)


class ImportRecord(_Record, table=True):
    """An import that is under way. Its run gets a row in `runs` last, and until then nobody sees it."""

    __tablename__ = "imports"

    run_id: str = Field(primary_key=True)
    # Each chunk names it, so an import that was taken over or pruned can write no more.
    token: str
    # After this, `prune` takes it for abandoned.
    alive_until: float = _column(Double)


metadata = _Record.metadata
runs = metadata.tables["runs"]
lines = metadata.tables["lines"]
cards = metadata.tables["cards"]
full_path = cards.c.run_id.concat(literal_column("'/'")).concat(cards.c.path)
edges = metadata.tables["edges"]
events = metadata.tables["events"]
logs = metadata.tables["logs"]
records = metadata.tables["records"]
blobs = metadata.tables["blobs"]
nodes = metadata.tables["nodes"]
pauses = metadata.tables["pauses"]
paces = metadata.tables["paces"]
notices = metadata.tables["notices"]
webhook = metadata.tables["webhook"]
bulk_moves = metadata.tables["bulk_moves"]
imports = metadata.tables["imports"]
# SQLite has no sequences, and with its single writer needs none.
id_sequences = {table: Sequence(f"{table.name}_ids", metadata=metadata) for table in (cards, lines)}
