"""Core statements that are compiled once and then go straight to the driver.

For the claim and completion path only, where SQLAlchemy's work per call costs more than the query.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Dialect, SelectBase, TypeDecorator, bindparam
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

from dispatch.store.sql import round_trips
from dispatch.store.sql.round_trips import Answer, Rows
from dispatch.store.tables import Json, from_json


class _List(TypeDecorator[Any]):
    """Many values as one parameter, so that one statement serves every number of them."""

    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str:
        return json.dumps(list(value)) if dialect.name == "sqlite" else postgres_array(value)


def postgres_array(values: Iterable[int | str]) -> str:
    """The array as text. psycopg can make it too, but takes ten times as long."""
    return "{" + ",".join(_quoted(each) if isinstance(each, str) else str(each) for each in values) + "}"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


class _Among(FunctionElement[bool]):
    inherit_cache = True


@compiles(_Among)
def _compile_among(element: _Among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(each, **options) for each in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    return f"{column} = ANY({values})"


class _AnyOf(FunctionElement[bool]):
    inherit_cache = True


@compiles(_AnyOf)
def _compile_any_of(element: _AnyOf, compiler: Any, **options: Any) -> str:
    column, query = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} IN {query}" if compiler.dialect.name == "sqlite" else f"{column} = ANY(ARRAY{query})"


def any_of(column: ColumnElement[Any], query: SelectBase) -> ColumnElement[bool]:
    """Like `column.in_(query)`, but PostgreSQL runs the query first, whatever its statistics say."""
    return _AnyOf(column, query.scalar_subquery())


def among(column: ColumnElement[Any], values: Collection[Any]) -> ColumnElement[bool]:
    """Like `column.in_(values)`, and quick for thousands of values."""
    return _Among(column, bindparam(None, values, type_=_List()))


def among_parameter(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    return _Among(column, bindparam(name, type_=_List()))


@dataclass(frozen=True)
class _Compiled:
    sql: str
    constants: dict[str, Any]
    encoders: dict[str, Callable[[Any], Any]]
    # Puts the parameters in the form that the driver takes.
    arrange: Callable[[Mapping[str, Any]], Any]
    json_results: list[int]

    def bind(self, parameters: Mapping[str, Any]) -> Any:
        if self.constants or self.encoders:
            encoded = {name: encode(parameters[name]) for name, encode in self.encoders.items()}
            parameters = {**self.constants, **parameters, **encoded}
        return self.arrange(parameters)

    def decode(self, answer: Answer) -> Rows:
        rows = list(map(list, answer()))
        for row in rows:
            for index in self.json_results:
                row[index] = from_json(row[index])
        return rows


def _arranger(order: Sequence[str] | None) -> Callable[[Mapping[str, Any]], Any]:
    """`order` is None for a driver that takes its parameters by name."""
    if order is None:
        return dict
    if len(order) > 1:
        return itemgetter(*order)
    # With one name, itemgetter would return the bare value.
    return lambda given: [given[name] for name in order]


class CompiledStatement:
    def __init__(self, statement: Any, columns: Iterable[str] | None = None) -> None:
        self._statement = statement
        self._columns = None if columns is None else list(columns)
        self._by_dialect: dict[str, _Compiled] = {}

    def ask(self, connection: Connection, **parameters: Any) -> Answer:
        compiled = self._compiled(connection.dialect)
        answer = round_trips.ask(connection, compiled.sql, compiled.bind(parameters))
        return partial(compiled.decode, answer) if compiled.json_results else answer

    def rows(self, connection: Connection, **parameters: Any) -> Rows:
        return self.ask(connection, **parameters)()

    def run(self, connection: Connection, batch: Sequence[Mapping[str, Any]]) -> None:
        compiled = self._compiled(connection.dialect)
        if len(batch) > 1 and not round_trips.is_postgres(connection):
            round_trips.cursor_of(connection).executemany(compiled.sql, list(map(compiled.bind, batch)))
            return
        for parameters in batch:
            round_trips.run(connection, compiled.sql, compiled.bind(parameters))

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
                encoders={
                    name: partial(bind.type.process_bind_param, dialect=dialect)
                    for name, bind in binds.items()
                    if isinstance(bind.type, Json | _List)
                },
                arrange=_arranger(compiled.positiontup),
                json_results=[
                    index
                    for index, column in enumerate(getattr(self._statement, "selected_columns", ()))
                    if isinstance(column.type, Json)
                ],
            )
        return self._by_dialect[dialect.name]
