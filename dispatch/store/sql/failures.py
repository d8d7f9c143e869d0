"""Words a database's failure as one line, with its cure if there is a known one."""

import re
import sqlite3
from pathlib import Path

from sqlalchemy import URL

from dispatch import disks
from dispatch.model.errors import BadInput, StoreUnavailable
from dispatch.model.security.certificates import with_certificate_advice
from dispatch.store.sql import urls

READ_ONLY = "25006"
_DEADLOCK_DETECTED = "40P01"
_NO_PRIVILEGE = "42501"
# No schema on the search path may be used.
_NO_SCHEMA = "3F000"
_DISK_FULL = "53100"
_UNTRANSLATABLE = "22P05"
# The driver counts these among a program's mistakes, but they are the server's settings.
BAD_SETUP = (_NO_PRIVILEGE, _NO_SCHEMA)

USE_THE_PRIMARY = (
    "Name the primary server in the URL, or list all servers and add ?target_session_attrs=read-write"
)
CREATE_DATABASE = "CREATE DATABASE name ENCODING 'UTF8' LC_COLLATE 'C' LC_CTYPE 'C' TEMPLATE template0"
MOVE_TO_UTF8 = "Move the store to a UTF8 database, with dispatch backup --move and dispatch restore"
_SQLITE_DISK_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")
_HOSTS_FAILURE = re.compile(r"^- host: .*?hostaddr: \S+: (.*)", re.MULTILINE)


class Deadlock(StoreUnavailable):
    """PostgreSQL rolled the transaction back so that another could go on. It may be tried again at once."""


def cannot_use(url: URL, why: str) -> StoreUnavailable:
    return StoreUnavailable(f"the store at {urls.name_of(url)} cannot be used: {why}")


def from_driver(url: URL, error: BaseException) -> StoreUnavailable:
    if isinstance(error, sqlite3.Error):
        return cannot_use(url, _why_sqlite_failed(Path(str(url.database)), error))
    # After several hosts have been tried, the first line tells only of the last.
    reasons = _HOSTS_FAILURE.findall(str(error)) or [str(error).strip().partition("\n")[0]]
    why = "; ".join(dict.fromkeys(reason.removeprefix("connection failed: ") for reason in reasons))
    state = state_of(error)
    if cure := _postgres_cure(url, state, why):
        why = f"{why.rstrip('.')}. {cure}"
    failure = cannot_use(url, with_certificate_advice(why, error, "the URL's option sslrootcert"))
    return Deadlock(str(failure)) if state == _DEADLOCK_DETECTED else failure


def refuse_text_outside_encoding(url: URL, error: BaseException) -> None:
    """Not as StoreUnavailable, since a node would wait for that to pass."""
    why = str(error).partition("\n")[0]
    if state_of(error) == _UNTRANSLATABLE and "encoding" in why:
        raise BadInput(
            f"the store at {urls.name_of(url)} cannot hold a name: {why}. {MOVE_TO_UTF8}"
        ) from error


def state_of(error: BaseException) -> str | None:
    """PostgreSQL's code for an error of the driver's, or for SQLAlchemy's wrapping of one."""
    return getattr(getattr(error, "orig", error), "sqlstate", None)


def grant_of_tables(url: URL, schema: str = "public") -> str:
    user = _user(url)
    return (
        f"As the tables' owner, run: GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {user};"
        f" GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA {schema} TO {user}"
    )


def _why_sqlite_failed(file: Path, error: sqlite3.Error) -> str:
    name = getattr(error, "sqlite_errorname", "")
    if not name.startswith(_SQLITE_DISK_ERRORS):
        return str(error)
    if why := disks.why_full(file.parent, disks.temporary_folder()):
        return why
    return disks.full_message(file.parent) if name == "SQLITE_FULL" else str(error)


def _postgres_cure(url: URL, state: str | None, why: str) -> str | None:
    if state == READ_ONLY:
        return USE_THE_PRIMARY
    if state == _DISK_FULL:
        return "The disk is full on PostgreSQL's server. Free some space there"
    if state == _NO_SCHEMA or (state == _NO_PRIVILEGE and " for schema " in why):
        schema = why.partition(" for schema ")[2] or "public"
        return f"As the database's owner, run: GRANT USAGE, CREATE ON SCHEMA {schema} TO {_user(url)}"
    if state == _NO_PRIVILEGE and why.startswith("must be owner"):
        return "Run this as the user who owns the tables"
    if state == _NO_PRIVILEGE:
        return grant_of_tables(url)
    if "root certificate file" in why:
        return "Give the full path of the authority's file in the URL's option sslrootcert"
    return None


def _user(url: URL) -> str:
    """As SQL takes it."""
    name = url.username or "USER_NAME"
    if url.username is None or re.fullmatch(r"[a-z_][a-z0-9_]*", name):
        return name
    return '"' + name.replace('"', '""') + '"'
