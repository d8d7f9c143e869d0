"""Alembic's entry point. `dispatch migrate` hands it a connection in a transaction."""

from alembic import context

from dispatch.store.schema import version_table
from dispatch.store.tables import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=version_table.name,
    render_as_batch=True,
)
context.run_migrations()
