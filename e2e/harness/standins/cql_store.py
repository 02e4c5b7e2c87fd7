"""The little CQL that the tests use: tables with one key column, and conditions of equality."""

import re
from dataclasses import dataclass, field

from harness.standins.cql import Cell, encode

SYNTAX_ERROR, INVALID = 0x2000, 0x2200

Row = dict[str, Cell]


class CqlError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass
class Table:
    #: Types by name. The first column is the key.
    columns: dict[str, str]
    rows: dict[Cell, Row] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return next(iter(self.columns))


@dataclass
class Plan:
    """A statement. Each assignment and condition is a column and a literal or `?`."""

    verb: str
    table: Table
    selected: list[str]
    assignments: list[tuple[str, str]]
    conditions: list[tuple[str, str]]
    limit: int | None

    def variables(self) -> list[tuple[str, str]]:
        terms = self.assignments + self.conditions
        return [(name, self.table.columns[name]) for name, term in terms if term == "?"]

    def results(self) -> list[tuple[str, str]]:
        return [(name, self.table.columns.get(name, "bigint")) for name in self.selected]

    def run(self, values: list[Cell]) -> list[tuple[Cell, list[Cell]]]:
        """The selected rows in the order of their keys, each with its key."""
        bound = iter(values)
        changes, wanted = (
            {name: next(bound) if term == "?" else _literal(term) for name, term in terms}
            for terms in (self.assignments, self.conditions)
        )
        rows, key = self.table.rows, (changes | wanted).get(self.table.key)
        if self.verb == "DELETE":
            rows.pop(key, None)
        elif self.verb != "SELECT":
            rows.setdefault(key, {}).update(changes | wanted)
        else:
            found = [item for item in sorted(rows.items()) if wanted.items() <= item[1].items()]
            if self.selected == ["count(*)"]:
                return [(b"", [len(found).to_bytes(8)])]
            return [(key, [row.get(name) for name in self.selected]) for key, row in found[: self.limit]]
        return []


FORMS = {
    "SELECT": r"SELECT (?P<names>.+?) FROM (?P<table>\S+)(?: WHERE (?P<where>.+?))?"
    r"(?: LIMIT (?P<limit>\d+))?(?: ALLOW FILTERING)?(?: USING TIMEOUT \w+)?",
    "INSERT": r"INSERT INTO (?P<table>\S+) \((?P<names>.+)\) VALUES \((?P<terms>.+)\)",
    "UPDATE": r"UPDATE (?P<table>\S+) SET (?P<set>.+) WHERE (?P<where>.+)",
    "DELETE": r"DELETE FROM (?P<table>\S+) WHERE (?P<where>.+)",
}


def plan(query: str, tables: dict[str, Table], keyspace: str) -> Plan:
    verb = query.split()[0].upper()
    match = re.fullmatch(FORMS.get(verb, ""), query.strip(), re.IGNORECASE)
    if not match:
        raise CqlError(SYNTAX_ERROR, f"line 1:0 no viable alternative at input {query!r}")
    parts = match.groupdict("")
    table = tables.get(parts["table"] if "." in parts["table"] else f"{keyspace}.{parts['table']}")
    if not table:
        raise CqlError(INVALID, f"table {parts['table']} does not exist")
    names, terms = (re.findall(r"[^,\s]+", parts.get(part, "")) for part in ("names", "terms"))
    changes, conditions = (
        re.findall(r"(\w+) ?= ?(\?|\d+|'[^']*')", parts.get(part, "")) for part in ("set", "where")
    )
    for name in names + [name for name, _ in changes + conditions]:
        if name not in table.columns and name != "count(*)":
            raise CqlError(INVALID, f"Undefined column name {name}")
    if verb == "INSERT":
        names, changes = [], list(zip(names, terms, strict=True))
    return Plan(verb, table, names, changes, conditions, int(parts.get("limit") or 0) or None)


def _literal(term: str) -> Cell:
    return encode(int(term) if term.isdigit() else term.strip("'"))
