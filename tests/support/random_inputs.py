"""The inputs of a random project, with small value domains, and random changes to them."""

import itertools
import json

import duckdb

from support.random_expressions import COLLATED, DIGITS, DOUBLE, INTEGER, TEMPORAL, TEXT
from support.random_queries import Relation

# By column name, its type class and its values. Each column can also be NULL.
DOMAINS = {
    "id": (INTEGER, range(40)),
    "k": (INTEGER, range(6)),
    "s": (TEXT, ["a", "A", "b", "B", "ab", ""]),
    "code": (DIGITS, ["1", "01", "2", "3", "03"]),
    "d": (TEMPORAL, ["2026-01-01", "2026-01-02", "2026-01-03", "2026-02-01", "2026-02-02"]),
    "f": (DOUBLE, [0.0, -0.0, 0.25, 1.0, 1.5, -2.0]),
    "label": (COLLATED, ["a", "A", "b", "B", "c"]),
}
NULL_PROBABILITY = 0.12
MAX_FILE_COUNT = 6


class RandomInput:
    """`relation` is how a model reads the input. `types` has the SQL types by column name."""

    def __init__(self, shop, rng, name, types):
        self.shop, self.rng, self.name, self.types = shop, rng, name, types

    def _create_relation(self, sql):
        return Relation(sql, {name: DOMAINS[name][0] for name in self.types}, 25)

    def _generate_value(self, name, null_probability=NULL_PROBABILITY):
        if self.rng.random() < null_probability:
            return None
        value = self.rng.choice(DOMAINS[name][1])
        if self.types[name] == "timestamp":
            value += self.rng.choice([" 00:00:00", " 00:00:00", " 12:00:00"])
        return value

    def _generate_rows(self, row_count):
        """The first row has no NULL and no empty string, so that inferred types are stable."""
        first = {name: self._generate_value(name, 0) for name in self.types}
        rows = [first | {"s": first["s"] or "a"}]
        for _ in range(row_count - 1):
            row = {name: self._generate_value(name) for name in self.types}
            rows.append(self.rng.choice(rows) if self.rng.random() < 0.15 else row)
        return rows

    def _edit_rows(self, rows):
        """Return `rows` with one row after the first updated, deleted or duplicated."""
        if len(rows) < 2:
            return rows + self._generate_rows(2)
        index, name = self.rng.randrange(1, len(rows)), self.rng.choice(list(self.types))
        updated = [rows[index] | {name: self._generate_value(name)}]
        replacement = self.rng.choice([updated, updated, [], [rows[index]] * 2])
        return rows[:index] + replacement + rows[index + 1 :]

    def _format_csv(self, rows):
        lines = [self.types, *(["" if v is None else str(v) for v in r.values()] for r in rows)]
        return "".join(",".join(line) + "\n" for line in lines)

    def _format_query(self, rows):
        values = ", ".join(f"({', '.join(map(format_literal, row.values()))})" for row in rows)
        items = ", ".join(
            f"{name}::{sql_type.split()[0]} as {name}" for name, sql_type in self.types.items()
        )
        values = values or f"({', '.join(['null'] * len(self.types))})"
        return f"select {items} from (values {values}) v({', '.join(self.types)}) limit {len(rows)}"


class GlobInput(RandomInput):
    """`name` is the file format."""

    def __init__(self, shop, rng, name, types, readers):
        super().__init__(shop, rng, name, types)
        self.relation = self._create_relation(rng.choice(readers).replace("$", f"'raw/*.{name}'"))
        self.files, self.counter = {}, itertools.count()
        for _ in range(3):
            self._write_file(self._create_path(), self._generate_rows(8))

    def apply_random_change(self):
        rng = self.rng
        path = rng.choice(list(self.files))
        rows = self.files[path]
        changes = ["edit", "edit", "replace", "rename"]
        if len(self.files) < MAX_FILE_COUNT:
            changes += ["add", "add", "copy"]
        if any(self.files[other] for other in self.files if other != path):
            changes += ["remove", "remove"]
            # DuckDB does not detect the header of a CSV file that has no other line.
            if self.name != "csv" or "header = true" in self.relation.sql:
                changes.append("empty")
        match change := rng.choice(changes):
            case "edit":
                self._write_file(path, self._edit_rows(rows))
            case "replace":
                self._write_file(path, self._generate_rows(6))
            case "empty":
                self._write_file(path, [])
            case "add":
                self._write_file(path := self._create_path(), self._generate_rows(4))
            case "copy" | "rename":
                self._write_file(self._create_path(), rows)
        if change in ("rename", "remove"):
            self.shop.write_files({path: None})
            del self.files[path]
        return f"{change} {path}"

    def _create_path(self):
        return f"raw/{self.rng.randrange(10)}_{next(self.counter)}.{self.name}"

    def _write_file(self, path, rows):
        self.files[path] = rows
        if self.name == "csv":
            self.shop.write_files({path: self._format_csv(rows)})
        elif self.name == "json":
            self.shop.write_files({path: "".join(json.dumps(row) + "\n" for row in rows)})
        else:
            (self.shop.root / "raw").mkdir(exist_ok=True)
            with duckdb.connect(config={"threads": 1}) as connection:
                connection.sql(self._format_query(rows)).write_parquet(str(self.shop.root / path))


class SeedInput(RandomInput):
    def __init__(self, shop, rng, name, types):
        super().__init__(shop, rng, name, types)
        self.relation = self._create_relation(f"{{{{ ref('{name}') }}}}")._replace(row_count=8)
        self._write_rows(self._generate_rows(8))

    def apply_random_change(self):
        self._write_rows(self._edit_rows(self.rows))
        return f"edit the seed {self.name}"

    def _write_rows(self, rows):
        self.rows = [row for row in rows if any(value not in (None, "") for value in row.values())]
        self.shop.write_files({f"seeds/{self.name}.csv": self._format_csv(self.rows)})


class TableInput(RandomInput):
    """A source table that another program loads."""

    def __init__(self, shop, rng, name, types):
        super().__init__(shop, rng, name, types)
        self.relation = self._create_relation(f"{{{{ source('main', '{name}') }}}}")
        self._execute_sql(self._format_reload())

    def apply_random_change(self):
        rng, name = self.rng, self.name
        column = rng.choice(list(self.types))
        value = format_literal(self._generate_value(column))
        condition = rng.choice([f"k = {rng.randrange(6)}", f"id % 8 = {rng.randrange(8)}"])
        condition = "k is null" if rng.random() < 0.15 else condition
        statements = {
            "insert into": f"insert into {name} {self._format_query(self._generate_rows(3))}",
            "duplicate rows of": f"insert into {name} from {name} where {condition}",
            "update": f"update {name} set {column} = {value} where {condition}",
            "delete from": f"delete from {name} where {condition}",
            "reload": self._format_reload(),
        }
        change = rng.choices(list(statements), [3, 1, 4, 3, 1])[0]
        self._execute_sql(statements[change])
        return f"{change} {name}"

    def _format_reload(self):
        columns = ", ".join(f"{name} {sql_type}" for name, sql_type in self.types.items())
        return (
            f"create or replace table {self.name} ({columns});"
            f" insert into {self.name} {self._format_query(self._generate_rows(22))}"
        )

    def _execute_sql(self, sql):
        self.shop.query_rows(sql, write=True)


def format_literal(value):
    return "null" if value is None else f"'{value}'"


def create_inputs(shop, rng):
    """Write the inputs into `shop`, and return them."""
    types = {"id": "bigint", "k": "bigint", "s": "varchar", "d": "date", "f": "double"}
    lookup_types = {"k": "integer", "s": "varchar", "d": "date"}
    wide_types = types | {"k": "integer", "d": "timestamp", "code": "varchar"}
    csv_readers = [
        "$",
        "read_csv($, header = true)",
        "read_csv($, header = true, union_by_name = true)",
        f"read_csv($, header = true, columns = {types})",
    ]
    parquet_readers = [
        *("$", "read_parquet($)"),
        "(select * exclude (filename) replace (left(parse_filename(filename), 1) as code)"
        " from read_parquet($, filename = true))",
    ]
    inputs = [
        GlobInput(shop, rng, "csv", types, csv_readers),
        GlobInput(shop, rng, "parquet", wide_types, parquet_readers),
        GlobInput(shop, rng, "json", types, ["read_json($)", f"read_json($, columns = {types})"]),
        SeedInput(shop, rng, "lookup", lookup_types),
        TableInput(shop, rng, "events", wide_types),
    ]
    if rng.random() < 0.25:
        collated_types = types | {"label": "varchar collate nocase"}
        inputs.append(TableInput(shop, rng, "labels", collated_types))
    return inputs
