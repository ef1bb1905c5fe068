"""The rows that the page's filters ask for, and their order. A question reads only for a moment."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import duckdb

from lmdbvid.errors import InputError
from lmdbvid.packs.condition import Condition
from lmdbvid.packs.database import ROW, Columns, Database
from lmdbvid.packs.names import ColumnNames, TableColumn
from lmdbvid.packs.table import Table

from .filters import Filter

_STEP_SECONDS = 0.25  # an answer then has what is known, and the page asks again
_MAX_QUERY_SECONDS = 30  # a condition that never ends would hold up every other


class Order(NamedTuple):
    column: TableColumn | None = None
    descending: bool = False


class Scan(NamedTuple):
    """What is known so far. It holds while the search is locked."""

    scanned: int
    matches: str  # SQL for ROW, and for the columns that were asked for; empty before anything is known
    tested: list[TableColumn]  # those that the filter names


class Page(NamedTuple):
    scanned: int
    num_matches: int
    rows: Sequence[int]
    tested: list[TableColumn]


class Search:
    """Nothing is read unless someone asks, so a search that is abandoned costs no more."""

    def __init__(self, table: Table) -> None:
        self.table, self.names = table, ColumnNames(table)
        self.database = Database(table, self.names)
        self._lock = threading.Lock()
        self._matched = ("", 0)  # the condition that `matching` is of, over so many rows

    def page(self, wanted: Filter, order: Order, start: int, count: int) -> Page:
        """Rows without a value come last, and ties keep their order."""
        total = len(self.table)
        if not wanted.sql and not order.column:
            return Page(total, total, range(total)[start : start + count], [])
        with self.locked(wanted):
            scan, order_by = self._ordered(wanted, order)
            if not scan.matches:
                return Page(0, 0, [], [])
            ((num_matches,),) = self.fetch(f"SELECT count(*) FROM {scan.matches}")
            limit = f"LIMIT {count} OFFSET {min(start, num_matches)}"
            rows = self.fetch(f"SELECT {ROW} FROM {scan.matches} ORDER BY {order_by} {limit}")
        return Page(scan.scanned, num_matches, [row for (row,) in rows], scan.tested)

    def place_beside(self, wanted: Filter, order: Order, row: int, step: int) -> tuple[int, int | None]:
        """How many rows are scanned. Once all are: the place of the match after this row, or before it.

        The row itself need not match.
        """
        total = len(self.table)
        if not wanted.sql and not order.column:
            return total, row + step
        with self.locked(wanted):
            scan, order_by = self._ordered(wanted, order)
            if scan.scanned < total:
                return scan.scanned, None
            own = f"SELECT {row} AS {ROW}"
            if order.column:
                own = f"FROM {self.database.relation(self._sorted_by(order.column))} WHERE {ROW} = {row}"
            rows = f"FROM {scan.matches} UNION ALL {own}"
            places = f"SELECT {ROW}, rank() OVER (ORDER BY {order_by}) - 1 FROM ({rows})"
            found = self.fetch(f"FROM ({places}) WHERE {ROW} = {row}")
        matches_before, is_match = found[0][1], len(found) == 2
        return total, matches_before - 1 if step < 0 else matches_before + is_match

    def _sorted_by(self, column: TableColumn) -> Columns:
        return {"sorted": self.database.open([column])[column.name]}

    def _ordered(self, wanted: Filter, order: Order) -> tuple[Scan, str]:
        """With what follows ORDER BY. The rows of an exact key come first, even ahead of the scan."""
        if order.column:
            direction = "DESC" if order.descending else "ASC"
            return self.scan(wanted, self._sorted_by(order.column)), f"sorted {direction} NULLS LAST, {ROW}"
        scan = self.scan(wanted, {})
        item = self.table.pack.find(wanted.find) if wanted == Filter(wanted.find) else None
        exact = [] if item is None else self.table.rows_of_item(item)
        if not exact or not scan.matches:
            return scan, ROW
        ahead = f"FROM (SELECT unnest({exact}) AS {ROW}) WHERE {ROW} >= {scan.scanned}"
        matches = f"(FROM {scan.matches} UNION ALL {ahead})"
        return scan._replace(matches=matches), f"list_contains({exact}, {ROW}) DESC, {ROW}"

    @contextlib.contextmanager
    def locked(self, wanted: Filter) -> Iterator[None]:
        with self._lock, self.database.blaming(wanted.sql):
            yield

    def scan(self, wanted: Filter, columns: Columns) -> Scan:
        """Read on for a moment, in these columns and those of the filter."""
        for where in wanted.where:  # each must be whole, or brackets could reach from one into the next
            self.database.parse(where)
        condition = self.database.parse(wanted.sql) if wanted.sql else None
        tested = self.database.open(condition.columns, condition.presence_only) if condition else {}
        scanned = self.database.read([*tested.values(), *columns.values()], seconds=_STEP_SECONDS)
        if scanned < 0:
            return Scan(0, "", [])
        if condition is None:
            return Scan(scanned, self.database.relation(columns), [])
        self._match(condition, tested, sees_other_rows=bool(wanted.where))
        rows = (
            f"{self.database.relation(columns)} SEMI JOIN matching USING ({ROW})" if columns else "matching"
        )
        return Scan(scanned, f"(FROM {rows} WHERE {ROW} < {scanned})", condition.columns)

    def _match(self, condition: Condition, tested: Columns, *, sees_other_rows: bool) -> None:
        """Other pages, another order and the bars all use the same matches.

        A condition with a window or a subquery may judge the earlier rows anew, as more are read.
        """
        (sql, num_judged), num_read = self._matched, self.database.read(tested.values(), rows=0)
        if (sql, num_judged) == (condition.sql, num_read):
            return
        query = self.database.matching(condition, tested)
        if sql == condition.sql and num_judged < num_read and not sees_other_rows:
            self.fetch(f"INSERT INTO matching FROM ({query}) WHERE {ROW} >= {num_judged}")
        else:
            self.fetch(f"CREATE OR REPLACE TABLE matching AS {query}")
        self._matched = (condition.sql, num_read)

    def fetch(self, query: str) -> list[Any]:
        connection = self.database.connection
        timer = threading.Timer(_MAX_QUERY_SECONDS, connection.interrupt)
        timer.start()
        try:
            return connection.execute(query).fetchall()
        except duckdb.InterruptException:
            raise InputError(
                f"This takes more than {_MAX_QUERY_SECONDS} s. `lmdbvid select` has no such limit."
            ) from None
        finally:
            timer.cancel()
