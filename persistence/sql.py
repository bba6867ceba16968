"""Statements that are written in SQLAlchemy Core, compiled once, and executed directly by the
driver.

SQLAlchemy's own execution costs more than the queries of a turn do.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, ClassVar

from sqlalchemy import (
    BigInteger,
    BindParameter,
    Boolean,
    ClauseElement,
    ColumnElement,
    Table,
    bindparam,
    literal_column,
    text,
)
from sqlalchemy.engine import Dialect, make_url
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler

from ..core.values import to_json

SQLITE = "sqlite"
POSTGRESQL = "postgresql"
# Greater than any seq, number or timestamp.
MAX_INTEGER = 2**62


@cache
def _get_dialect(name: str) -> Dialect:
    driver, paramstyle = ("pysqlite", "qmark") if name == SQLITE else ("psycopg", "format")
    return make_url(f"{name}+{driver}://").get_dialect()(paramstyle=paramstyle)  # pyright: ignore[reportCallIssue]


def bind_parameter(name: str) -> BindParameter[Any]:
    return bindparam(name)


def bind_limit() -> BindParameter[int]:
    return bindparam("limit", type_=BigInteger)


def inline_constant(value: str | int) -> ColumnElement[Any]:
    """Return a trusted `value` as a SQL literal, which lets the planner match a partial index."""
    return literal_column(f"'{value}'" if isinstance(value, str) else str(value))


class InList(ColumnElement[bool]):
    """A `column IN list` condition that binds a list of integers of any length as one parameter."""

    type = Boolean()
    inherit_cache = False
    _is_implicitly_boolean = True

    def __init__(self, column: ColumnElement[Any], name: str) -> None:
        self.column, self.values = column, bindparam(name)


@compiles(InList)
def _compile_in_list(element: InList, compiler: SQLCompiler, **options: Any) -> str:
    column, values = (
        compiler.process(part, **options) for part in (element.column, element.values)
    )
    if compiler.dialect.name == SQLITE:
        return f"({column} IN (SELECT value FROM json_each({values})))"
    return f"({column} = ANY({values}::bigint[]))"


class Statement:
    def __init__(self, clause: ClauseElement, *, postgresql: ClauseElement | None = None) -> None:
        self._clauses = {SQLITE: clause, POSTGRESQL: clause if postgresql is None else postgresql}
        self._compiled: dict[str, tuple[str, Sequence[str], dict[str, Any]]] = {}

    def compile_sql(self, dialect: str) -> tuple[str, Sequence[str], dict[str, Any]]:
        """Return the SQL, the names of its parameters in order, and the constant values."""
        if dialect not in self._compiled:
            compiled = self._clauses[dialect].compile(dialect=_get_dialect(dialect))
            assert isinstance(compiled, SQLCompiler)
            binds = compiled.bind_names.items()
            fixed_values = {name: bind.value for bind, name in binds if not bind.required}
            self._compiled[dialect] = compiled.string, compiled.positiontup or (), fixed_values
        return self._compiled[dialect]


def build_insert_if_absent(table: Table) -> Statement:
    names = ", ".join(f'"{column.name}"' for column in table.c)
    values = ", ".join(f":{column.name}" for column in table.c)
    return Statement(
        text(f'INSERT INTO "{table.name}" ({names}) VALUES ({values}) ON CONFLICT DO NOTHING')
    )


@cache
def _build_insert(table: Table) -> Statement:
    return Statement(table.insert().inline())


@cache
def _build_update(table: Table, fields: tuple[str, ...]) -> Statement:
    row = [column == bind_parameter(f"_{column.name}") for column in table.primary_key]
    return Statement(
        table.update().where(*row).values({field: bind_parameter(field) for field in fields})
    )


@cache
def _build_delete(table: Table, fields: tuple[str, ...]) -> Statement:
    return Statement(
        table.delete().where(*(table.c[field] == bind_parameter(field) for field in fields))
    )


class Transaction:
    """An open transaction, which is the first argument of every query function."""

    dialect: ClassVar[str]

    def __init__(self, cursor: Any, *, is_write: bool) -> None:
        self._cursor = cursor
        self.is_write = is_write
        # The ids whose subscribers are notified after the commit.
        self.changed_ids: set[str] = set()
        self.commit_callbacks: list[Callable[[], None]] = []

    def on_commit(self, callback: Callable[[], None]) -> None:
        """Call `callback` after the commit of a write, or immediately in a read."""
        if self.is_write:
            self.commit_callbacks.append(callback)
        else:
            callback()

    def _execute_on_cursor(self, statement: Statement, values: dict[str, Any]) -> Any:
        sql, names, fixed_values = statement.compile_sql(self.dialect)
        if fixed_values:
            values = fixed_values | values
        parameters = [values[name] for name in names]
        if self.dialect == SQLITE:
            # Lists reach `json_each` as JSON. `sqlite3.register_adapter` would be process-wide.
            parameters = [to_json(value) if type(value) is list else value for value in parameters]
        return self._cursor.execute(sql, parameters)

    def fetch_rows(self, statement: Statement, /, **values: Any) -> list[Any]:
        return self._execute_on_cursor(statement, values).fetchall()

    def fetch_row(self, statement: Statement, /, **values: Any) -> Any:
        """Return the first row, or None."""
        return next(iter(self.fetch_rows(statement, **values)), None)

    def fetch_column(self, statement: Statement, /, **values: Any) -> list[Any]:
        return [row[0] for row in self.fetch_rows(statement, **values)]

    def fetch_value(self, statement: Statement, /, **values: Any) -> Any:
        return next(iter(self.fetch_column(statement, **values)), None)

    def execute_statement(self, statement: Statement, /, **values: Any) -> int:
        """Execute `statement`, and return the number of changed rows."""
        return self._execute_on_cursor(statement, values).rowcount

    def insert_rows(self, table: Table, rows: Sequence[Sequence[Any]]) -> None:
        """Insert `rows`, whose values are in the column order of `table`."""
        sql = _build_insert(table).compile_sql(self.dialect)[0]
        if len(rows) == 1:
            self._cursor.execute(sql, rows[0])
        elif rows:
            self._cursor.executemany(sql, rows)

    def update_row(self, table: Table, primary_key: Iterable[Any], changes: dict[str, Any]) -> None:
        sql = _build_update(table, tuple(changes))
        row = {f"_{c.name}": value for c, value in zip(table.primary_key, primary_key, strict=True)}
        self._execute_on_cursor(sql, row | changes)

    def delete_rows(self, table: Table, /, **filters: Any) -> int:
        return self.execute_statement(_build_delete(table, tuple(filters)), **filters)
