"""The versions of registered workflows."""

import re
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from dispatch.model.errors import NotFound, Refused, listed, unknown_name
from dispatch.model.names import REGISTERED_NAME
from dispatch.model.views.registry import ParameterView, WorkflowView
from dispatch.store.rows import AnyRow
from dispatch.store.sql import locks
from dispatch.store.tables import schedules, workflows
from dispatch.store.transaction import Transaction

_IS_CURRENT = workflows.c.retired_at.is_(None)
_VIEWS = select(workflows.c.version, workflows.c.view).where(_IS_CURRENT).order_by(workflows.c.name)


def add_version(transaction: Transaction, view: WorkflowView, definition: dict[str, Any]) -> int:
    """Returns its number."""
    lock(transaction, view.name)
    _retire(transaction, view.name)
    connection = transaction.connection
    latest = connection.scalar(select(func.max(workflows.c.version)).where(workflows.c.name == view.name))
    version = (latest or 0) + 1
    row = {"name": view.name, "version": version, "view": view.model_dump(), "definition": definition}
    connection.execute(insert(workflows), row)
    return version


def remove(transaction: Transaction, name: str) -> None:
    view_of(transaction.connection, name)
    lock(transaction, name)
    using = select(schedules.c.name).where(schedules.c.workflow == name).order_by(schedules.c.name)
    if names := transaction.connection.scalars(using).all():
        raise Refused(
            f'"{name}" has schedules: {listed(names, 10)}. Remove them first: dispatch schedule remove {names[0]}'
        )
    _retire(transaction, name)


def lock(transaction: Transaction, name: str) -> None:
    """Held by whoever changes the workflow, or adds a schedule for it."""
    locks.take(transaction.connection, [f"workflow {name}"])


def all_views(connection: Connection) -> list[WorkflowView]:
    return [_view(row) for row in connection.execute(_VIEWS)]


def view_of(connection: Connection, name: str) -> WorkflowView:
    chosen = _VIEWS.where(workflows.c.name == name)
    # A database refuses some text, so other names are not even asked for.
    if re.fullmatch(REGISTERED_NAME, name) and (row := connection.execute(chosen).first()):
        return _view(row)
    known = connection.scalars(select(workflows.c.name).where(_IS_CURRENT)).all()
    hint = "" if known else " None is registered yet: dispatch register NAME WORKFLOW --map MAP"
    raise NotFound(unknown_name("workflow", name[:100], known) + hint)


def definition_of(connection: Connection, view: WorkflowView) -> dict[str, Any]:
    ours = (workflows.c.name == view.name, workflows.c.version == view.version)
    return dict(connection.scalar(select(workflows.c.definition).where(*ours)))


def _retire(transaction: Transaction, name: str) -> None:
    current = update(workflows).where(workflows.c.name == name, _IS_CURRENT)
    transaction.connection.execute(current.values(retired_at=transaction.now))


def _view(row: AnyRow) -> WorkflowView:
    parameters = [ParameterView.from_stored(each) for each in row.view["parameters"]]
    return WorkflowView.from_stored(row.view | {"version": row.version, "parameters": parameters})
