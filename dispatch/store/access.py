"""Whether this user can do a node's work in the store. A user who only reads needs less, and is not asked."""

from sqlalchemy import text

from dispatch.store.sql import failures
from dispatch.store.sql.database import Database
from dispatch.store.tables import id_sequences, metadata

_IS_READ_ONLY = text("SELECT pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool")
_MISSING_RIGHT = text(
    """
    SELECT privilege, relname, relnamespace::regnamespace::text
    FROM pg_class, unnest(
        CASE relkind WHEN 'S' THEN ARRAY['USAGE'] ELSE ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE'] END
    ) AS privilege
    WHERE relname = ANY(:names) AND pg_table_is_visible(oid) AND NOT CASE relkind
        WHEN 'S' THEN has_sequence_privilege(oid, privilege) ELSE has_table_privilege(oid, privilege)
    END
    ORDER BY relname LIMIT 1
    """
)


def require_writable(database: Database) -> None:
    """Raises StoreUnavailable now, rather than when the first result is to be recorded."""
    if database.has_single_writer:
        # SQLite finds out that it may not write only when it tries.
        with database.write() as connection:
            connection.execute(text("DELETE FROM pauses WHERE 0"))
        return
    with database.read() as connection:
        if connection.scalar(_IS_READ_ONLY):
            raise failures.cannot_use(database.url, f"it is read-only. {failures.USE_THE_PRIMARY}")
        missing = connection.execute(_MISSING_RIGHT, {"names": _tables_and_sequences()}).first()
    if missing:
        privilege, name, schema = missing
        cure = failures.grant_of_tables(database.url, schema)
        raise failures.cannot_use(database.url, f"this user lacks {privilege} on {name}. {cure}")


def _tables_and_sequences() -> list[str]:
    serials = [f"{table}_id_seq" for table in metadata.tables]
    return [*metadata.tables, *serials, *(sequence.name for sequence in id_sequences.values())]
