"""The schema. Times are seconds since the epoch by the database's clock.

These are plain tables and not SQLModel classes, since loading those and the ORM would slow a `poll` by a half.
"""

import json
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Sequence,
    String,
    Table,
    Text,
    TypeDecorator,
    column,
    desc,
    event,
    false,
    literal_column,
    text,
)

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


def _partial(name: str, *columns: Any, where: str) -> Index:
    index = Index(name, *columns)

    # Passing `postgresql_where` to Index would make every command on SQLite import that dialect.
    @event.listens_for(index, "before_create")
    def add_condition(_: Index, connection: Connection, **__: Any) -> None:
        index.dialect_options[connection.dialect.name]["where"] = text(where)

    return index


metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("id", String, primary_key=True),
    Column("key", String),
    Column("workflow_id", String, nullable=False),
    Column("goal", Json),
    Column("status", String, nullable=False),
    # Cards by state; waiting cards by their reason.
    Column("counts", Json),
    Column("roles", Json),
    Column("origin", Json),
    Column("budget_usd", Double),
    Column("cost_usd", Double, nullable=False),
    Column("unknown_cost_attempts", Integer, nullable=False),
    # By role, the most that an attempt has cost, or null while none has said.
    Column("highest_costs", Json),
    Column("created_at", Double, nullable=False),
    Column("finished_at", Double),
    Column("submitted_by", Json),
    # The name and version of the registered workflow that it runs.
    Column("registered_as", String),
    Column("version", Integer),
    Index("runs_by_age", "created_at"),
    Index("runs_by_key", "key", unique=True),
)

# The groups that need slots, and those that need a poll or a stop. A query must spell these as the index does.
NEEDS_SLOTS = "to_admit + to_resume > 0"
NEEDS_POLLS = "to_poll + to_stop > 0"


# The cards of one run, role and priority. Nodes choose among groups, so a claim never scans cards.
lines = Table(
    "lines",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("run_id", String, nullable=False),
    Column("role", String, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("role_digest", String, nullable=False),
    Column("worker", String, nullable=False),
    Column("queue", String, nullable=False),
    Column("mode", String, nullable=False),
    Column("paid", Boolean, nullable=False),
    Column("stoppable", Boolean, nullable=False),
    Column("limit_name", String, nullable=False),
    Column("concurrency", Integer),
    Column("per_minute", Double),
    Column("cost_per_card_usd", Double),
    # Ready cards by `claim_as`, running cards, and pending stops. `active` if any is above zero.
    Column("to_admit", Integer, nullable=False),
    Column("to_resume", Integer, nullable=False),
    Column("to_poll", Integer, nullable=False),
    Column("running", Integer, nullable=False),
    Column("to_stop", Integer, nullable=False),
    Column("active", Boolean, nullable=False),
    # When its run was submitted. Nodes serve the oldest runs first.
    Column("submitted_at", Double, nullable=False, server_default="0"),
    Index("lines_by_run", "run_id", "role", "priority", unique=True),
    _partial("lines_active", "queue", where="active"),
    _partial("lines_for_slots", "queue", desc(column("priority")), "submitted_at", "id", where=NEEDS_SLOTS),
    _partial("lines_for_polls", "queue", desc(column("priority")), "submitted_at", "id", where=NEEDS_POLLS),
)

cards = Table(
    "cards",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    Column("run_id", String, nullable=False),
    # The id of its card group.
    Column("line_id", BigInteger, nullable=False),
    # 0 for a stage.
    Column("parent_id", BigInteger, nullable=False),
    Column("path", String, nullable=False),
    Column("state", String, nullable=False),
    Column("waiting_for", String),
    Column("step", String, nullable=False),
    # Set exactly while the card is ready: to_admit, to_resume or to_poll.
    Column("claim_as", String),
    # Downstream of a dry run, so it is planned whatever its role's mode.
    Column("dry", Boolean, nullable=False),
    Column("unmet_dependencies", Integer, nullable=False),
    Column("has_dependents", Boolean, nullable=False),
    Column("children", Integer, nullable=False),
    Column("open_children", Integer, nullable=False),
    Column("wake_on_any", Boolean, nullable=False),
    # A child has settled since the card was last claimed.
    Column("has_news", Boolean, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("retries", Integer, nullable=False),
    Column("retries_used", Integer, nullable=False),
    # How often in a row the attempt's node was lost.
    Column("losses", Integer, nullable=False),
    Column("backoff_seconds", Double, nullable=False),
    Column("deadline_seconds", Double),
    # Why a plain `retry` passes this card by. moves/lifecycle.py lists the reasons.
    Column("kept_as", String),
    # Its `when` has yet to be evaluated.
    Column("has_open_condition", Boolean, nullable=False, server_default=false()),
    Column("lease", String),
    Column("lease_until", Double),
    Column("ready_at", Double),
    # When a waiting card is next polled or retried.
    Column("due_at", Double),
    Column("deadline_at", Double),
    # When the worker's `cancel` is next due, while outside work is still to be stopped.
    Column("stop_at", Double),
    Column("stop_tries", Integer, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    # The limit under which the attempt counts.
    Column("permit", String),
    Column("reserved_usd", Double),
    Column("cost_usd", Double),
    Column("attempt_cost_usd", Double),
    Column("attempt_has_unknown_cost", Boolean, nullable=False),
    # While that is so, the first model that the attempt paid at an unknown price.
    Column("unpriced_model", Json),
    # The receipt of the latest charge, so that one which is sent again is not counted twice.
    Column("last_charge", String),
    # Set once the card has completed live.
    Column("cache_key", String),
    Column("external_id", Json),
    Column("stop_report", Json),
    Column("signal", Json),
    Column("wait", Json),
    Column("error", Json),
    Column("spec", Json),
    Column("handle", Json),
    Column("checkpoint", Json),
    # The summary, the artifacts, the source, and whether the output gathers the children's.
    Column("result", Json),
    # JSON, encoded by the node.
    Column("output", Text),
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

edges = Table(
    "edges",
    metadata,
    Column("card_id", BigInteger, primary_key=True),
    Column("dependency_id", BigInteger, primary_key=True),
    Index("edges_by_dependency", "dependency_id"),
)

events = Table(
    "events",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("card_id", BigInteger),
    Column("at", Double, nullable=False),
    Column("kind", String, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("node", String),
    Column("detail", Json),
    Index("events_by_run", "run_id", "id"),
    Index("events_by_card", "card_id"),
    _partial("events_of_costs", "kind", "at", where="kind = 'charged' OR kind = 'cost_unknown'"),
    sqlite_autoincrement=True,
)

logs = Table(
    "logs",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("run_id", String, nullable=False),
    Column("card_id", BigInteger, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("text", Json),
    Index("logs_by_run", "run_id", "id"),
    Index("logs_by_card", "card_id", "id"),
    sqlite_autoincrement=True,
)

records = Table(
    "records",
    metadata,
    Column("id", _ID, primary_key=True),
    # A run's id, or "" for the whole store.
    Column("scope", String, nullable=False),
    Column("namespace", String, nullable=False),
    Column("key", String, nullable=False),
    Column("value", Json),
    # The run that put a record of the whole store. Its export carries the record.
    # For a run's own record, the path of the card that put it. A rerun takes it over with that card's stage.
    Column("written_by", String),
    Index("records_by_key", "scope", "namespace", "key", unique=True),
    Index("records_in_order", "scope", "namespace", "id"),
)

# Content by hash, in parts. Part 0 is written last, so it vouches for the others.
blobs = Table(
    "blobs",
    metadata,
    Column("reference", String, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("used_at", Double, nullable=False),
    Column("content", LargeBinary, nullable=False),
)

nodes = Table(
    "nodes",
    metadata,
    Column("id", String, primary_key=True),
    Column("alive_until", Double, nullable=False),
    Column("report", Json),
)

pauses = Table(
    "pauses",
    metadata,
    Column("queue", String, primary_key=True),
)

# When the next card may start, and the next request go out, under one limit name.
paces = Table(
    "paces",
    metadata,
    Column("name", String, primary_key=True),
    Column("next_start_at", Double, nullable=False),
    Column("next_request_at", Double, nullable=False),
    Column("held_until", Double, nullable=False),
)

# The webhook's outbox.
notices = Table(
    "notices",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("kind", String, primary_key=True),
    Column("raised_at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Index("notices_due", "due_at"),
)

# One row, once a webhook has been set.
webhook = Table(
    "webhook",
    metadata,
    Column("id", _ID, primary_key=True, autoincrement=False),
    # Notices that are raised before this are to be sent. Nodes that have the webhook keep moving it on.
    Column("on_until", Double, nullable=False),
)

# A move of many cards that is being made in chunks. Until it is done, no card of its run starts.
bulk_moves = Table(
    "bulk_moves",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("run_id", String, nullable=False),
    # A run's moves are made in order, the urgent ones first.
    Column("is_urgent", Boolean, nullable=False),
    # The passes that are left.
    Column("progress", Json),
    # When a node takes it over, unless another chunk has been made by then.
    Column("due_at", Double, nullable=False),
    Index("bulk_moves_by_run", "run_id"),
)

# An import that is under way. Its run gets a row in `runs` last, and until then nobody sees it.
imports = Table(
    "imports",
    metadata,
    Column("run_id", String, primary_key=True),
    # Each chunk names it, so an import that was taken over or pruned can write no more.
    Column("token", String, nullable=False),
    # After this, `prune` takes it for abandoned.
    Column("alive_until", Double, nullable=False),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", String, primary_key=True),
    Column("hash", String, nullable=False),
    Column("can", Json),
    Column("created_at", Double, nullable=False),
    Column("created_by", Json),
    Index("tokens_by_hash", "hash", unique=True),
)

# Every version of each registered workflow. The rows stay, so that no version's number is used twice.
workflows = Table(
    "workflows",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("name", String, nullable=False),
    Column("version", Integer, nullable=False),
    # What a list shows of it.
    Column("view", Json),
    # What a run is made from. `prune` clears it a day after the version was replaced or removed.
    Column("definition", Json),
    Column("retired_at", Double),
    Index("workflows_by_name", "name", "version", unique=True),
)

schedules = Table(
    "schedules",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("name", String, nullable=False),
    Column("workflow", String, nullable=False),
    Column("cron", String, nullable=False),
    Column("timezone", String, nullable=False),
    Column("parameters", Json),
    Column("overlap", String, nullable=False),
    Column("created_by", Json),
    Column("paused", Boolean, nullable=False),
    # The first tick that has not been dealt with. It moves in the transaction that stores that tick's run.
    Column("next_at", Double, nullable=False),
    # When it last moved. If that is far ahead of the clock, the clock has been set back.
    Column("moved_at", Double, nullable=False),
    # Until then, other nodes leave the tick to the one that is preparing its run.
    Column("claimed_until", Double, nullable=False),
    Index("schedules_by_name", "name", unique=True),
    sqlite_autoincrement=True,
)

# What became of each schedule's latest ticks.
ticks = Table(
    "ticks",
    metadata,
    Column("id", _ID, primary_key=True),
    Column("schedule_id", BigInteger, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("at", Double, nullable=False),
    Column("outcome", String, nullable=False),
    Column("run_id", String),
    Column("why", Json),
    Index("ticks_by_schedule", "schedule_id", "id"),
)


full_path = cards.c.run_id.concat(literal_column("'/'")).concat(cards.c.path)
# SQLite has no sequences, and with its single writer needs none.
id_sequences = {table: Sequence(f"{table.name}_ids", metadata=metadata) for table in (cards, lines)}
