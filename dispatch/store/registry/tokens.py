"""Named tokens, by their hashes."""

from sqlalchemy import Connection, delete, select

from dispatch.model.views.registry import TokenView
from dispatch.store.sql.database import upsert
from dispatch.store.tables import tokens


def add(connection: Connection, token: TokenView, token_hash: str) -> bool:
    """False if the name is taken."""
    row = upsert(connection, tokens).values(**dict(token), hash=token_hash).on_conflict_do_nothing()
    return connection.scalar(row.returning(tokens.c.name)) is not None


def remove(connection: Connection, name: str) -> bool:
    return bool(connection.execute(delete(tokens).where(tokens.c.name == name)).rowcount)


def all_tokens(connection: Connection) -> list[TokenView]:
    rows = connection.execute(select(tokens).order_by(tokens.c.name)).mappings()
    return [TokenView.from_stored(dict(row)) for row in rows]


def with_hash(connection: Connection, token_hash: str) -> TokenView | None:
    row = connection.execute(select(tokens).where(tokens.c.hash == token_hash)).mappings().first()
    return TokenView.from_stored(dict(row)) if row else None
