"""Random projects, random edits to them, and the expected rows of each relation.

The expected rows come from plain SQL in an in-memory database, independently of mkgen.
Every relation has the key `id` and some integer columns, each of which is an expression over its
parents' columns. Models may have hooks, a custom schema or an attached database, and the project is
built for two targets.
"""

import random
from dataclasses import dataclass, field

import duckdb

INPUT_COLUMNS = ("a", "b", "c", "d", "e", "f")
ROW_COUNT = 5
SOURCES = """
sources:
  - name: raw
    schema: main
    tables:
      - {name: loaded}
      - {name: files, meta: {external_location: "raw/*.csv"}}
"""
INPUT_REFERENCES = {
    "seeded": "{{ ref('seeded') }}",
    "loaded": "{{ source('raw', 'loaded') }}",
    "files": "{{ source('raw', 'files') }}",
}
IMPORT_STYLES = ("", "", "cte", "cte", "subquery", "distinct")
STATELESS_MATERIALIZATIONS = ("table", "table", "table", "view", "view", "ephemeral", "external")
TARGET_DATABASES = {"dev": "shop", "prod": "prod"}
PROFILE = "shop:\n  target: dev\n  outputs:\n" + "".join(
    f"    {target}: {{type: duckdb, path: {database}.duckdb, threads: 4, external_root: {target},"
    f" attach: [{{path: {target}_side.duckdb, alias: side}}]}}\n"
    for target, database in TARGET_DATABASES.items()
)
EDITS = (
    *("cell", "swap", "column", "column", "toggle_column", "filter"),
    *("materialized", "jinja", "comment", "hook", "bonus"),
)
ADD_BONUS = "update {} set a = a + (select n from bonus)"
HOOKS = {
    "": {},
    "log": {"pre_hook": {"sql": "insert into log values (now())", "transaction": False}},
    "bonus": {"post_hook": ADD_BONUS.format("{{ this }}")},
    "after_commit_bonus": {
        "post_hook": {"sql": ADD_BONUS.format("{{ this }}"), "transaction": False}
    },
}


@dataclass
class Model:
    name: str
    materialized: str
    parents: list
    columns: dict = field(default_factory=dict)  # name -> (parent index, column, operation)
    min_id: int = 0
    comment_version: int = 0
    has_star: bool = False
    import_style: str = ""  # one of IMPORT_STYLES: how a `select *` wraps each parent
    schema: str = ""
    database: str = ""
    hook: str = ""

    @property
    def active_hook(self):
        """The hook that applies: a bonus hook requires a table that each build replaces."""
        return self.hook if self.materialized == "table" or self.hook == "log" else ""


class RandomProject:
    def __init__(self, shop, seed):
        self.shop = shop
        self.rng = rng = random.Random(seed)
        self.inputs = {
            name: [[n, *(rng.randrange(4) for _ in INPUT_COLUMNS)] for n in range(1, ROW_COUNT + 1)]
            for name in INPUT_REFERENCES
        }
        self.factor, self.offset, self.bonus = 2, 1, 0
        self.models = {}
        for index in range(rng.randint(3, 6)):
            parents = rng.sample([*INPUT_REFERENCES, *self.models, *self.models], rng.randint(1, 2))
            materialized = rng.choice([*STATELESS_MATERIALIZATIONS, "incremental"])
            model = Model(f"m{index}", materialized, list(dict.fromkeys(parents)))
            model.has_star = (
                materialized != "incremental" and len(model.parents) == 1 and rng.random() < 0.2
            )
            model.import_style = rng.choice(IMPORT_STYLES)
            model.schema, model.database = (
                rng.choice(["", "", "mart"]),
                rng.choice(["", "", "side"]),
            )
            model.hook = rng.choice(["", "", *HOOKS])
            self.models[model.name] = model
            for column in INPUT_COLUMNS[: rng.randint(2, 6)]:
                model.columns[column] = self._choose_expression(model)
        self.write_files()
        self.load_source_tables()

    def list_columns(self, name):
        if name in INPUT_REFERENCES:
            return list(INPUT_COLUMNS)
        model = self.models[name]
        return self.list_columns(model.parents[0]) if model.has_star else list(model.columns)

    def _choose_expression(self, model):
        parent_index = self.rng.randrange(len(model.parents))
        stable_columns = [
            column
            for column in self.list_columns(model.parents[parent_index])
            if column in INPUT_COLUMNS
        ]
        operation = self.rng.choice(["+ 0", "+ 1", "% 2", "* 0", "* FACTOR", "+ OFFSET"])
        return parent_index, self.rng.choice(stable_columns), operation

    def _format_operation(self, operation, use_jinja):
        factor = "{{ factor() }}" if use_jinja else str(self.factor)
        offset = "{{ var('offset') }}" if use_jinja else str(self.offset)
        return operation.replace("FACTOR", factor).replace("OFFSET", offset)

    def format_sql(self, model, use_jinja=False):
        names = [
            INPUT_REFERENCES.get(parent, f"{{{{ ref('{parent}') }}}}") if use_jinja else parent
            for parent in model.parents
        ]
        with_clause = ""
        if model.import_style == "subquery":
            names = [f"(select * from {name})" for name in names]
        elif model.import_style:
            star = "distinct *" if model.import_style == "distinct" else "*"
            ctes = {f"{model.name}_in{index}": name for index, name in enumerate(names)}
            with_clause = ", ".join(
                f"{cte} as (select {star} from {name})" for cte, name in ctes.items()
            )
            with_clause, names = f"with {with_clause} ", list(ctes)
        select_items = [
            f"(p{parent_index}.{column} {self._format_operation(operation, use_jinja)})"
            f"::bigint as {name}"
            for name, (parent_index, column, operation) in model.columns.items()
        ]
        select_list = "*" if model.has_star else ", ".join(["p0.id::bigint as id", *select_items])
        join_clause = f" left join {names[1]} as p1 on p0.id = p1.id" if len(names) > 1 else ""
        query = f"select {select_list} from {names[0]} as p0{join_clause}"
        return f"{with_clause}{query} where p0.id >= {model.min_id}"

    def write_files(self):
        def format_csv(rows):
            return "\n".join(",".join(map(str, row)) for row in [("id", *INPUT_COLUMNS), *rows])

        files = {
            "profiles.yml": PROFILE,
            "dbt_project.yml": f"name: shop\nprofile: shop\nvars: {{offset: {self.offset}}}\n",
            "macros/factor.sql": f"{{% macro factor() %}}{self.factor}{{% endmacro %}}",
            "models/sources.yml": SOURCES,
            "seeds/seeded.csv": format_csv(self.inputs["seeded"]),
            "raw/first.csv": format_csv(self.inputs["files"][:2]),
            "raw/second.csv": format_csv(self.inputs["files"][2:]),
        }
        test_entries = []
        for model in self.models.values():
            config = {"materialized": model.materialized, "unique_key": "id"}
            config |= HOOKS[model.active_hook]
            config |= {"schema": model.schema or None, "database": model.database or None}
            header = f"{{{{ config({config}) }}}}"
            files[f"models/{model.name}.sql"] = (
                f"{header} -- {model.comment_version}\n{self.format_sql(model, True)}"
            )
            test_entries.append(
                f"{{name: {model.name}, columns: [{{name: id, data_tests: [unique]}}]}}"
            )
        files["models/tests.yml"] = f"models: [{', '.join(test_entries[::2])}]"
        for name, text in files.items():
            path = self.shop.root / name
            if not path.exists() or path.read_text() != text.removeprefix("\n"):
                self.shop.write_files({name: text})

    def load_source_tables(self):
        sql = f"{self._format_create_input('loaded')}; {self._format_create_bonus()}"
        for database in TARGET_DATABASES.values():
            log = "create table if not exists log (logged_at timestamptz)"
            self.shop.query_rows(f"{sql}; {log}", f"{database}.duckdb", write=True)

    def _format_create_bonus(self):
        return f"create or replace table bonus as select {self.bonus} as n"

    def get_relation_name(self, name):
        model = self.models.get(name)
        schema = f"main_{model.schema}" if model and model.schema else "main"
        return ".".join(filter(None, [model and model.database, schema, name]))

    def connect(self, target):
        """Connect to the database of `target`, with its second database attached."""
        connection = duckdb.connect(str(self.shop.root / f"{TARGET_DATABASES[target]}.duckdb"))
        connection.execute(f"attach '{self.shop.root}/{target}_side.duckdb' as side")
        connection.execute("set file_search_path = ?", [str(self.shop.root)])
        return connection

    def _format_create_input(self, name):
        rows = ", ".join(str(tuple(row)) for row in self.inputs[name])
        columns = ", ".join(["id", *INPUT_COLUMNS])
        return f"create or replace table {name} as from (values {rows}) t({columns})"

    def apply_random_edit(self):
        """Apply one of `EDITS`, and return its description."""
        rng = self.rng
        model = rng.choice(list(self.models.values()))
        # An incremental model retains rows and columns that a clean build drops, so remove none.
        is_stateless = model.materialized != "incremental"
        has_incremental_model = any(
            other.materialized == "incremental" for other in self.models.values()
        )
        edit_type = rng.choice(EDITS)
        if edit_type in ("cell", "swap"):
            name = rng.choice(list(INPUT_REFERENCES))
            column_index = rng.randrange(1, len(INPUT_COLUMNS) + 1)
            first_row, second_row = rng.sample(self.inputs[name], 2)
            first_row[column_index], second_row[column_index] = (
                (second_row[column_index], first_row[column_index])
                if edit_type == "swap"
                else (rng.randrange(4), second_row[column_index])
            )
            if name == "loaded":
                self.load_source_tables()
        elif edit_type == "column":
            model.columns[rng.choice(list(model.columns))] = self._choose_expression(model)
        elif edit_type == "toggle_column" and is_stateless and not model.columns.pop("extra", None):
            model.columns["extra"] = self._choose_expression(model)
        elif edit_type == "filter":
            model.min_id = rng.choice([0, 1] if has_incremental_model else [0, 1, 2, 3])
        elif edit_type == "materialized" and is_stateless:
            model.materialized = rng.choice(STATELESS_MATERIALIZATIONS)
        elif edit_type == "hook":
            model.hook = rng.choice(list(HOOKS))
        elif edit_type == "bonus":
            self.bonus = rng.randrange(3)
            self.load_source_tables()
        elif edit_type == "jinja":
            self.factor, self.offset = rng.randint(2, 3), rng.randint(1, 2)
        else:
            model.comment_version += 1
        self.write_files()
        return f"{edit_type} {model.name}"

    def compute_expected_rows(self):
        """Return the rows of each node as dicts, ordered by id."""
        with duckdb.connect(config={"threads": 1}) as connection:
            statements = [
                self._format_create_bonus(),
                *map(self._format_create_input, INPUT_REFERENCES),
            ]
            for model in self.models.values():
                statements.append(f"create table {model.name} as {self.format_sql(model)}")
                statements += [ADD_BONUS.format(model.name)] * ("bonus" in model.active_hook)
            connection.execute(";".join(statements))
            return {
                name: fetch_rows(connection, name) for name in (*INPUT_REFERENCES, *self.models)
            }

    def list_reordered_descendants(self, built_nodes):
        """Return the members of `built_nodes` that descend from a DISTINCT, whose order varies."""
        reordered = {
            name for name, model in self.models.items() if model.import_style == "distinct"
        }
        reordered &= built_nodes | {
            name for name, model in self.models.items() if model.materialized == "ephemeral"
        }
        descendants = set()
        for name, model in self.models.items():
            if any(parent in reordered | descendants for parent in model.parents):
                descendants.add(name)
        return descendants & built_nodes

    def list_stored_nodes(self):
        return [
            "seeded",
            *(name for name, model in self.models.items() if model.materialized != "ephemeral"),
        ]

    def compute_inputs(self, rows):
        """Return the inputs that justify rebuilding each node: its SQL and the columns it reads."""

        def get_parent_inputs(name, columns, is_inlined):
            model = self.models.get(name)
            if model is None or model.materialized in ("table", "incremental"):
                # All columns of a file are inputs, but only the referenced columns of a table.
                reads_all_columns = columns is None or name == "files"
                projected_rows = [
                    {
                        key: value
                        for key, value in row.items()
                        if reads_all_columns or key in columns
                    }
                    for row in rows[name]
                ]
                return (model and model.materialized, projected_rows)
            if model.materialized == "external":
                # The whole file is an input, and its bytes may differ after each write.
                return get_model_inputs(model)
            # An ephemeral model is inlined in its reader's SQL, and a star reads every column.
            reads_all_columns = is_inlined or model.materialized == "ephemeral" or model.has_star
            return (
                model.materialized,
                get_query_inputs(
                    model, None if reads_all_columns else columns, model.materialized == "ephemeral"
                ),
            )

        def get_query_inputs(model, columns, is_inlined=False):
            expressions = {
                name: expression
                for name, expression in model.columns.items()
                if columns is None or name in columns
            }
            select_items = [
                (name, index, column, self._format_operation(operation, False))
                for name, (index, column, operation) in expressions.items()
            ]
            # Inside one query, CTEs share their aliases, so a name may belong to any parent.
            has_shared_aliases = is_inlined or any(
                self.models[parent].materialized == "ephemeral"
                for parent in model.parents
                if parent in self.models
            )
            required_columns = [
                None
                if model.has_star or has_shared_aliases or model.import_style == "distinct"
                else {
                    "id",
                    *(column for _, index, column, _ in select_items if index == parent_index),
                }
                for parent_index in range(len(model.parents))
            ]
            parents = [
                get_parent_inputs(parent, parent_columns, False)
                for parent, parent_columns in zip(model.parents, required_columns, strict=True)
            ]
            return (None if model.has_star else select_items, model.min_id, parents)

        def get_model_inputs(model):
            bonus = self.bonus if "bonus" in model.active_hook else None
            return (model.materialized, get_query_inputs(model, None), model.active_hook, bonus)

        tables = {name: get_model_inputs(model) for name, model in self.models.items()}
        return tables | {"seeded": rows["seeded"]}


def fetch_rows(connection, name):
    result = connection.execute(f"select * from {name} order by id")
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]
