"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "blobs",
        sa.Column("reference", sa.String(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("used_at", sa.Double(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("reference", "part"),
    )
    op.create_table(
        "cards",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("line_id", sa.BigInteger(), nullable=False),
        sa.Column("parent_id", sa.BigInteger(), nullable=False),
        sa.Column("path", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("waiting_for", sa.String(), nullable=True),
        sa.Column("step", sa.String(), nullable=False),
        sa.Column("claim_as", sa.String(), nullable=True),
        sa.Column("dry", sa.Boolean(), nullable=False),
        sa.Column("unmet_dependencies", sa.Integer(), nullable=False),
        sa.Column("has_dependents", sa.Boolean(), nullable=False),
        sa.Column("children", sa.Integer(), nullable=False),
        sa.Column("open_children", sa.Integer(), nullable=False),
        sa.Column("wake_on_any", sa.Boolean(), nullable=False),
        sa.Column("has_news", sa.Boolean(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("retries", sa.Integer(), nullable=False),
        sa.Column("retries_used", sa.Integer(), nullable=False),
        sa.Column("losses", sa.Integer(), nullable=False),
        sa.Column("backoff_seconds", sa.Double(), nullable=False),
        sa.Column("deadline_seconds", sa.Double(), nullable=True),
        sa.Column("kept_as", sa.String(), nullable=True),
        sa.Column("lease", sa.String(), nullable=True),
        sa.Column("lease_until", sa.Double(), nullable=True),
        sa.Column("ready_at", sa.Double(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=True),
        sa.Column("deadline_at", sa.Double(), nullable=True),
        sa.Column("stop_at", sa.Double(), nullable=True),
        sa.Column("stop_tries", sa.Integer(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("permit", sa.String(), nullable=True),
        sa.Column("reserved_usd", sa.Double(), nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=True),
        sa.Column("attempt_cost_usd", sa.Double(), nullable=True),
        sa.Column("attempt_has_unknown_cost", sa.Boolean(), nullable=False),
        sa.Column("last_charge", sa.String(), nullable=True),
        sa.Column("cache_key", sa.String(), nullable=True),
        sa.Column("external_id", sa.Text(), nullable=True),
        sa.Column("stop_report", sa.Text(), nullable=True),
        sa.Column("signal", sa.Text(), nullable=True),
        sa.Column("wait", sa.Text(), nullable=True),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("spec", sa.Text(), nullable=True),
        sa.Column("handle", sa.Text(), nullable=True),
        sa.Column("checkpoint", sa.Text(), nullable=True),
        sa.Column("result", sa.Text(), nullable=True),
        sa.Column("output", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("cards_by_parent", "cards", ["run_id", "parent_id", "id"])
    op.create_index("cards_by_path", "cards", ["run_id", "path"], unique=True)
    op.create_index("cards_by_state", "cards", ["run_id", "state", "id"])
    op.create_index(
        "cards_cached",
        "cards",
        ["cache_key"],
        sqlite_where=sa.text("cache_key IS NOT NULL"),
        postgresql_where=sa.text("cache_key IS NOT NULL"),
    )
    op.create_index(
        "cards_deadline",
        "cards",
        ["deadline_at"],
        sqlite_where=sa.text("deadline_at IS NOT NULL"),
        postgresql_where=sa.text("deadline_at IS NOT NULL"),
    )
    op.create_index(
        "cards_due",
        "cards",
        ["due_at"],
        sqlite_where=sa.text("due_at IS NOT NULL"),
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "cards_leased",
        "cards",
        ["lease_until"],
        sqlite_where=sa.text("lease_until IS NOT NULL"),
        postgresql_where=sa.text("lease_until IS NOT NULL"),
    )
    op.create_index(
        "cards_permits",
        "cards",
        ["permit"],
        sqlite_where=sa.text("permit IS NOT NULL"),
        postgresql_where=sa.text("permit IS NOT NULL"),
    )
    op.create_index(
        "cards_ready",
        "cards",
        ["line_id", "claim_as", "ready_at", "id"],
        sqlite_where=sa.text("claim_as IS NOT NULL"),
        postgresql_where=sa.text("claim_as IS NOT NULL"),
    )
    op.create_index(
        "cards_reserving",
        "cards",
        ["run_id", "reserved_usd"],
        sqlite_where=sa.text("reserved_usd IS NOT NULL"),
        postgresql_where=sa.text("reserved_usd IS NOT NULL"),
    )
    op.create_index(
        "cards_to_stop",
        "cards",
        ["line_id", "stop_at"],
        sqlite_where=sa.text("stop_at IS NOT NULL"),
        postgresql_where=sa.text("stop_at IS NOT NULL"),
    )
    op.create_table(
        "edges",
        sa.Column("card_id", sa.BigInteger(), nullable=False),
        sa.Column("dependency_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("card_id", "dependency_id"),
    )
    op.create_index("edges_by_dependency", "edges", ["dependency_id"])
    op.create_table(
        "events",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("card_id", sa.BigInteger(), nullable=True),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("node", sa.String(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("events_by_card", "events", ["card_id"])
    op.create_index("events_by_run", "events", ["run_id", "id"])
    op.create_table(
        "lines",
        sa.Column("id", ID, autoincrement=False, nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("role_digest", sa.String(), nullable=False),
        sa.Column("worker", sa.String(), nullable=False),
        sa.Column("queue", sa.String(), nullable=False),
        sa.Column("mode", sa.String(), nullable=False),
        sa.Column("paid", sa.Boolean(), nullable=False),
        sa.Column("stoppable", sa.Boolean(), nullable=False),
        sa.Column("limit_name", sa.String(), nullable=False),
        sa.Column("concurrency", sa.Integer(), nullable=True),
        sa.Column("per_minute", sa.Double(), nullable=True),
        sa.Column("cost_per_card_usd", sa.Double(), nullable=True),
        sa.Column("to_admit", sa.Integer(), nullable=False),
        sa.Column("to_resume", sa.Integer(), nullable=False),
        sa.Column("to_poll", sa.Integer(), nullable=False),
        sa.Column("running", sa.Integer(), nullable=False),
        sa.Column("to_stop", sa.Integer(), nullable=False),
        sa.Column("active", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "lines_active",
        "lines",
        ["id"],
        sqlite_where=sa.text("active"),
        postgresql_where=sa.text("active"),
    )
    op.create_index("lines_by_run", "lines", ["run_id", "role", "priority"], unique=True)
    op.create_table(
        "logs",
        sa.Column("id", ID, nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("card_id", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("text", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_index("logs_by_card", "logs", ["card_id", "id"])
    op.create_index("logs_by_run", "logs", ["run_id", "id"])
    op.create_table(
        "nodes",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("alive_until", sa.Double(), nullable=False),
        sa.Column("report", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "notices",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("raised_at", sa.Double(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("run_id", "kind"),
    )
    op.create_index("notices_due", "notices", ["due_at"])
    op.create_table(
        "paces",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("next_start_at", sa.Double(), nullable=False),
        sa.Column("next_request_at", sa.Double(), nullable=False),
        sa.Column("held_until", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "pauses", sa.Column("queue", sa.String(), nullable=False), sa.PrimaryKeyConstraint("queue")
    )
    op.create_table(
        "records",
        sa.Column("id", ID, nullable=False),
        sa.Column("scope", sa.String(), nullable=False),
        sa.Column("namespace", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("value", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("records_by_key", "records", ["scope", "namespace", "key"], unique=True)
    op.create_index("records_in_order", "records", ["scope", "namespace", "id"])
    op.create_table(
        "runs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=True),
        sa.Column("workflow_id", sa.String(), nullable=False),
        sa.Column("goal", sa.Text(), nullable=True),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("counts", sa.Text(), nullable=True),
        sa.Column("roles", sa.Text(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=True),
        sa.Column("budget_usd", sa.Double(), nullable=True),
        sa.Column("cost_usd", sa.Double(), nullable=False),
        sa.Column("unknown_cost_attempts", sa.Integer(), nullable=False),
        sa.Column("highest_costs", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("runs_by_age", "runs", ["created_at"])
    op.create_index("runs_by_key", "runs", ["key"], unique=True)
