"""Core statements that are compiled once and then go straight to the driver.

For the claim and completion path only, where SQLAlchemy's work per call costs more than the query.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Dialect

from dispatch.store.database import cursor_of
from dispatch.store.tables import Json, from_json, to_json


@dataclass(frozen=True)
class _Compiled:
    sql: str
    constants: dict[str, Any]
    json_parameters: list[str]
    # Puts the parameters in the form that the driver takes.
    arrange: Callable[[Mapping[str, Any]], Any]
    json_results: list[int]

    def bind(self, parameters: Mapping[str, Any]) -> Any:
        if self.constants or self.json_parameters:
            encoded = {name: to_json(parameters[name]) for name in self.json_parameters}
            parameters = {**self.constants, **parameters, **encoded}
        return self.arrange(parameters)


def _arranger(order: Sequence[str] | None) -> Callable[[Mapping[str, Any]], Any]:
    """`order` is None for a driver that takes its parameters by name."""
    if order is None:
        return dict
    if len(order) > 1:
        return itemgetter(*order)
    # With one name, itemgetter would return the bare value.
    return lambda given: [given[name] for name in order]


class PreparedStatement:
    def __init__(self, statement: Any, columns: Iterable[str] | None = None) -> None:
        self._statement = statement
        self._columns = None if columns is None else list(columns)
        self._by_dialect: dict[str, _Compiled] = {}

    def rows(self, connection: Connection, **parameters: Any) -> list[Any]:
        compiled = self._compiled(connection.dialect)
        rows: list[Any] = cursor_of(connection).execute(compiled.sql, compiled.bind(parameters)).fetchall()
        if compiled.json_results:
            rows = list(map(list, rows))
            for row in rows:
                for index in compiled.json_results:
                    row[index] = from_json(row[index])
        return rows

    def run(self, connection: Connection, batch: Sequence[Mapping[str, Any]]) -> None:
        compiled = self._compiled(connection.dialect)
        if len(batch) == 1:
            cursor_of(connection).execute(compiled.sql, compiled.bind(batch[0]))
        else:
            cursor_of(connection).executemany(
                compiled.sql, [compiled.bind(parameters) for parameters in batch]
            )

    def _compiled(self, dialect: Dialect) -> _Compiled:
        if dialect.name not in self._by_dialect:
            compiled = self._statement.compile(dialect=dialect, column_keys=self._columns)
            binds = {name: bind for bind, name in compiled.bind_names.items()}
            self._by_dialect[dialect.name] = _Compiled(
                sql=compiled.string,
                constants={
                    name: bind.value
                    for name, bind in binds.items()
                    if bind.value is not None and not bind.required
                },
                json_parameters=[name for name, bind in binds.items() if isinstance(bind.type, Json)],
                arrange=_arranger(compiled.positiontup),
                json_results=[
                    index
                    for index, column in enumerate(self._statement.exported_columns)
                    if isinstance(column.type, Json)
                ],
            )
        return self._by_dialect[dialect.name]
