"""Many writers on PostgreSQL, claims that read only the oldest card groups, and moves that are made in chunks.

Also tokens, registered workflows and schedules.
"""

import re

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("lines", sa.Column("submitted_at", sa.Double(), nullable=False, server_default="0"))
    op.execute("UPDATE lines SET submitted_at = runs.created_at FROM runs WHERE runs.id = lines.run_id")
    in_order: list[sa.TextClause | str] = ["queue", sa.text("priority DESC"), "submitted_at", "id"]
    _partial_index("lines_for_slots", in_order, "to_admit + to_resume > 0")
    _partial_index("lines_for_polls", in_order, "to_poll + to_stop > 0")
    op.drop_index("cards_by_path", "cards")
    op.create_index("cards_by_path", "cards", [sa.text("(run_id || '/' || path)")], unique=True)
    op.drop_index("lines_active", "lines")
    _partial_index("lines_active", ["queue"], "active")
    op.create_table(
        "bulk_moves",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("is_urgent", sa.Boolean(), nullable=False),
        sa.Column("progress", sa.Text(), nullable=True),
        sa.Column("due_at", sa.Double(), nullable=False),
    )
    op.create_index("bulk_moves_by_run", "bulk_moves", ["run_id"])
    op.create_table(
        "imports",
        sa.Column("run_id", sa.String(), primary_key=True),
        sa.Column("token", sa.String(), nullable=False),
        sa.Column("alive_until", sa.Double(), nullable=False),
    )
    op.add_column("cards", sa.Column("unpriced_model", sa.Text(), nullable=True))
    op.add_column(
        "cards", sa.Column("has_open_condition", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    of_costs = sa.text("kind = 'charged' OR kind = 'cost_unknown'")
    op.create_index(
        "events_of_costs", "events", ["kind", "at"], sqlite_where=of_costs, postgresql_where=of_costs
    )
    op.create_table(
        "webhook",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        sa.Column("on_until", sa.Double(), nullable=False),
    )
    _add_writers_of_records()
    _add_registry()
    if op.get_bind().dialect.name == "postgresql":
        for table in ("cards", "lines"):
            op.execute(f"CREATE SEQUENCE {table}_ids")
            op.execute(f"SELECT setval('{table}_ids', max(id)) FROM {table}")


def _add_writers_of_records() -> None:
    """Where an older record names a run, as a refinement's uses of held-out tasks do, that run wrote it."""
    op.add_column("records", sa.Column("written_by", sa.String(), nullable=True))
    connection = op.get_bind()
    naming_a_run = sa.text("SELECT id, value FROM records WHERE scope = '' AND value LIKE '%\"run_%'")
    for record_id, value in connection.execute(naming_a_run).all():
        if found := re.search(r'"(run_[0-9a-f]{8}_[0-9a-f]+)"', value):
            set_writer = sa.text("UPDATE records SET written_by = :run_id WHERE id = :id")
            connection.execute(set_writer, {"run_id": found[1], "id": record_id})


def _add_registry() -> None:
    op.add_column("runs", sa.Column("submitted_by", sa.Text(), nullable=True))
    op.add_column("runs", sa.Column("registered_as", sa.String(), nullable=True))
    op.add_column("runs", sa.Column("version", sa.Integer(), nullable=True))
    op.create_table(
        "tokens",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("can", sa.Text(), nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=True),
    )
    op.create_index("tokens_by_hash", "tokens", ["hash"], unique=True)
    op.create_table(
        "workflows",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("view", sa.Text(), nullable=True),
        sa.Column("definition", sa.Text(), nullable=True),
        sa.Column("retired_at", sa.Double(), nullable=True),
    )
    op.create_index("workflows_by_name", "workflows", ["name", "version"], unique=True)
    op.create_table(
        "schedules",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("workflow", sa.String(), nullable=False),
        sa.Column("cron", sa.String(), nullable=False),
        sa.Column("timezone", sa.String(), nullable=False),
        sa.Column("parameters", sa.Text(), nullable=True),
        sa.Column("overlap", sa.String(), nullable=False),
        sa.Column("created_by", sa.Text(), nullable=True),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("next_at", sa.Double(), nullable=False),
        sa.Column("moved_at", sa.Double(), nullable=False),
        sa.Column("claimed_until", sa.Double(), nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("schedules_by_name", "schedules", ["name"], unique=True)
    op.create_table(
        "ticks",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("schedule_id", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.Double(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("why", sa.Text(), nullable=True),
    )
    op.create_index("ticks_by_schedule", "ticks", ["schedule_id", "id"])


def _partial_index(name: str, columns: list[sa.TextClause | str], where: str) -> None:
    op.create_index(name, "lines", columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
