"""PostgreSQL's connections, which send many statements in one round trip.

Behind a pooler such as PgBouncer, they keep no state between transactions: neither settings nor prepared statements.
"""

import select
from typing import Any, Self

from psycopg import ClientCursor, pq
from sqlalchemy import URL, Engine, create_engine, event, exc

from dispatch.model.errors import BadInput, closest_name
from dispatch.store.sql import failures
from dispatch.store.sql.round_trips import Outbox

# For the settings plan_cache_mode and tcp_user_timeout.
OLDEST_POSTGRES = 12
_TIMEOUTS = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 2}


class _OutboxFirstCursor(ClientCursor[Any]):
    """Sends the statements that wait in the outbox along with its own, so that they run in order."""

    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        outbox: Outbox = self.connection.outbox  # type: ignore[attr-defined]
        if outbox.is_empty:
            return super().execute(query, params, **options)
        outbox.send(self, self.mogrify(query, params))
        return self

    def executemany(self, query: Any, params_seq: Any, **options: Any) -> None:
        self.connection.outbox.send(self)  # type: ignore[attr-defined]
        super().executemany(query, params_seq, **options)


def make_engine(url: URL, **options: Any) -> Engine:
    _check_options(url)
    timeouts = {name: value for name, value in _TIMEOUTS.items() if name not in url.query}
    try:
        engine = create_engine(
            url, connect_args=timeouts, client_encoding="utf8", use_native_hstore=False, **options
        )
    except exc.ArgumentError:
        raise BadInput("the store URL's options should give one port, a number, for each host") from None

    @event.listens_for(engine, "connect", insert=True)
    def refuse_old_server(connection: Any, _: Any) -> None:
        # The server has said this in its greeting, so asking costs no round trip.
        if connection.info.server_version < OLDEST_POSTGRES * 10_000:
            version = connection.info.parameter_status("server_version")
            connection.close()
            why = f"it is PostgreSQL {version}, and Dispatch needs {OLDEST_POSTGRES} or later"
            raise failures.cannot_use(url, f"{why}. Upgrade the server")

    @event.listens_for(engine, "connect")
    def add_outbox(connection: Any, record: Any) -> None:
        # A pooler makes up the process id that it tells its clients.
        (server_pid,) = connection.execute("SELECT pg_backend_pid()").fetchone()
        connection.rollback()
        has_own_session = server_pid == connection.info.backend_pid
        connection.cursor_factory = _OutboxFirstCursor
        connection.outbox = record.info["outbox"] = Outbox(may_prepare=has_own_session)

    @event.listens_for(engine, "checkout")
    def replace_if_closed(connection: Any, *_: Any) -> None:
        # An idle connection has something to read only if the server has closed it, as in a restart.
        # Looking costs no round trip, unlike a ping.
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        if poller.poll(0):
            raise exc.DisconnectionError

    return engine


def _check_options(url: URL) -> None:
    known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
    for name, values in url.normalized_query.items():
        if name not in known:
            message = f'the store URL has an unknown option "{name}".'
            nearest = closest_name(name, known)
            advice = f'Did you mean "{nearest}"?' if nearest else "Remove it: only libpq's options are taken."
            raise BadInput(f"{message} {advice}")
        if len(values) > 1 and name != "host":
            raise BadInput(f'the store URL has the option "{name}" twice. Remove one.')
