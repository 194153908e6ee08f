"""A typed, recursive grammar of deterministic queries."""

import itertools
from typing import NamedTuple

from support.random_expressions import (
    DOUBLE,
    INTEGER,
    filter_scope,
    generate_aggregate,
    generate_condition,
    generate_expression,
    generate_join_condition,
)

MAX_JOIN_ROW_COUNT = 1500
JOIN_SELECTIVITY = 0.2


class Relation(NamedTuple):
    sql: str  # a query, or an item of a FROM clause
    columns: dict  # the type classes by name, in column order
    row_count: float  # an estimate
    # Values that compare equal but differ (0.0 and -0.0, or 'a' and 'A' under a collation) were
    # grouped or sorted, so SQL does not define which of them the result contains.
    has_ties: bool = False


class QueryGenerator:
    """Generates one query over `relations`. DuckDB may reject it; the caller then retries."""

    def __init__(self, rng, relations):
        self.rng, self.relations = rng, relations
        self.ctes, self.cte_definitions = [], []
        self.counter = itertools.count(1)
        self.has_ties = False

    def generate_statement(self, depth):
        query = self._generate_query(depth)
        prefix = "with " + ",\n".join(self.cte_definitions) + "\n" if self.ctes else ""
        return query._replace(sql=prefix + query.sql, has_ties=self.has_ties)

    def _generate_query(self, depth):
        weights = {
            self._generate_projection: 14,
            self._generate_star: 12,
            self._generate_unnest: 5,
            self._generate_union: 10,
            self._generate_join: 26,
            self._generate_grouping: 14,
            self._generate_distinct: 7,
            self._generate_window: 10,
            self._generate_fallback: 6,
        }
        return self.rng.choices(list(weights), list(weights.values()))[0](depth - 1)

    def _generate_source(self, depth):
        """Return a FROM item without an alias."""
        rng = self.rng
        if self.ctes and rng.random() < 0.25:
            return rng.choice(self.ctes)
        if depth <= 0 or rng.random() < 0.3:
            relation = rng.choice(self.relations)
            self.has_ties |= relation.has_ties
            return relation
        return self._nest_query(self._generate_query(depth))

    def _nest_query(self, query):
        if self.rng.random() < 0.5:
            return query._replace(sql=f"({query.sql})")
        name, column_list = self._create_name("cte"), ""
        if self.rng.random() < 0.25:
            names = self.rng.sample(list(query.columns), len(query.columns))
            query = query._replace(columns=dict(zip(names, query.columns.values(), strict=True)))
            column_list = f"({', '.join(names)})"
        self.cte_definitions.append(f"{name}{column_list} as ({query.sql})")
        self.ctes.append(query._replace(sql=name))
        return self.ctes[-1]

    def _generate_from(self, depth):
        """Return a source aliased as `t`, its scope, and FROM with an optional WHERE."""
        source = self._generate_source(depth)
        scope = build_scope(source, self.rng.choice(["", "", "t."]))
        return source, scope, f"from {source.sql} as t{self._generate_where(scope)}"

    def _generate_where(self, scope, keyword="where"):
        is_filtered = self.rng.random() < 0.3
        return f" {keyword} {generate_condition(self.rng, scope)}" if is_filtered else ""

    def _create_name(self, prefix="c"):
        return f"{prefix}{next(self.counter)}"

    def _create_column_name(self, used_names):
        while (name := self._create_name()) in used_names:
            pass
        return name

    def _sample_items(self, items, max_count):
        return self.rng.sample(list(items), self.rng.randint(1, min(max_count, len(items))))

    def _generate_expressions(self, scope, max_count):
        count = self.rng.randint(1, max_count)
        return [generate_expression(self.rng, scope) for _ in range(count)]

    def _format_select_list(self, expressions, scope):
        """Name `expressions`, sometimes like another column of `scope`. Return SQL and columns."""
        input_names = [reference.split(".")[-1] for reference in scope]
        items, columns = [], {}
        for sql, type_class in expressions:
            name = sql.split(".")[-1]
            if sql in scope and name not in columns and self.rng.random() < 0.8:
                items.append(sql)
            else:
                name = self.rng.choice(input_names)
                if name in columns or self.rng.random() < 0.7:
                    name = self._create_column_name([*columns, *input_names])
                items.append(f"{sql} as {name}")
            columns[name] = type_class
        return ", ".join(items), columns

    def _generate_projection(self, depth):
        source, scope, clauses = self._generate_from(depth)
        expressions = self._sample_items(scope.items(), 3) + self._generate_expressions(scope, 2)
        items, columns = self._format_select_list(expressions, scope)
        return Relation(f"select {items} {clauses}", columns, source.row_count)

    def _generate_star(self, depth):
        rng = self.rng
        source, scope, clauses = self._generate_from(depth)
        columns, star = dict(source.columns), rng.choice(["*", "*", "t.*"])
        names = rng.sample(list(columns), len(columns))
        if len(names) > 1 and rng.random() < 0.4:
            star += f" exclude ({names[-1]})"
            del columns[names.pop()]
        if rng.random() < 0.4:
            sql, columns[names[-1]] = generate_expression(rng, scope)
            star += f" replace ({sql} as {names.pop()})"
        if names and rng.random() < 0.4:
            new_name = self._create_column_name(source.columns)
            star += f" rename ({names[0]} as {new_name})"
            columns = {new_name if n == names[0] else n: columns[n] for n in columns}
        return Relation(f"select {star} {clauses}", columns, source.row_count)

    def _generate_unnest(self, depth):
        source = self._generate_source(depth)
        scope = build_scope(source, "t.")
        sql, type_class = generate_expression(self.rng, scope, 1)
        call = f"unnest([{sql}, {self.rng.choice([*filter_scope(scope, type_class), 'null'])}])"
        if type_class is INTEGER and self.rng.random() < 0.5:
            call = f"unnest(range(({sql} % 3)::bigint))"
        clauses = f"from {source.sql} as t"
        if self.rng.random() < 0.4:
            clauses += f"{self.rng.choice([',', ' cross join'])} {call} as u(element)"
            call = "u.element"
            self.has_ties |= type_class is DOUBLE  # a lateral join groups its correlated values
        expressions = [*self._sample_items(scope.items(), 3), (call, type_class)]
        items, columns = self._format_select_list(expressions, scope)
        return Relation(f"select {items} {clauses}", columns, source.row_count * 2)

    def _generate_union(self, depth):
        rng = self.rng
        left = self._generate_query(depth)
        source, scope, clauses = self._generate_from(depth)
        operator = rng.choice(["union all", "union all", "union", "union all by name"])
        operator = "union by name" if rng.random() < 0.1 else operator
        self.has_ties |= "all" not in operator
        names = list(left.columns)
        if "by name" in operator:
            names = self._sample_items(names, len(names))
        items = [
            f"{rng.choice(filter_scope(scope, left.columns[name]) or ['null'])} as {name}"
            for name in names
        ]
        sql = f"({left.sql})\n{operator} select {', '.join(items)} {clauses}"
        return Relation(sql, left.columns, left.row_count + source.row_count)

    def _generate_join(self, depth, join_types=("join", "left join") * 3 + ("semi", "anti", ",")):
        rng = self.rng
        left = self._generate_source(depth)
        right = rng.choices(
            [
                lambda: self._generate_source(depth),
                lambda: self._nest_query(self._generate_grouping(depth - 1)),
                lambda: left,
            ],
            [6, 2, 1],
        )[0]()
        left_scope, right_scope = build_scope(left, "a."), build_scope(right, "b.")
        if not (condition := generate_join_condition(rng, left_scope, right_scope)):
            return left._replace(sql=f"select * from {left.sql}")
        join_type, scope = rng.choice(join_types), left_scope | right_scope
        row_count = max(left.row_count, left.row_count * right.row_count * JOIN_SELECTIVITY)
        if row_count > MAX_JOIN_ROW_COUNT:
            join_type = rng.choice(["semi", "anti"])
        if rng.random() < 0.15:
            condition += f" and {generate_join_condition(rng, left_scope, right_scope)}"
        condition += self._generate_where(scope, "and")
        if is_filter := join_type in ("semi", "anti"):
            join_type, scope, row_count = f"{join_type} join", left_scope, left.row_count
        shared_names = [n for n in left.columns if left.columns[n] is right.columns.get(n)]
        if join_type == ",":
            constraint = f"where {condition}"
        elif shared_names and rng.random() < 0.35:
            names = self._sample_items(shared_names, 2)
            constraint = f"using ({', '.join(names)})"
            scope = scope | {name: left.columns[name] for name in names}
            self.has_ties = True
            constraint += self._generate_where(scope)
        else:
            constraint = f"on {condition}{self._generate_where(scope)}"
        clauses = f"from {left.sql} as a\n{join_type} {right.sql} as b {constraint}"
        if not is_filter and rng.random() < 0.15:
            return self._format_grouping(scope, clauses, row_count)
        if rng.random() < 0.25:
            name = self._create_column_name(left.columns)
            sql, type_class = generate_expression(rng, left_scope if is_filter else right_scope)
            items, columns = f"a.*, {sql} as {name}", left.columns | {name: type_class}
        else:
            expressions = self._sample_items(left_scope.items(), 3)
            expressions += self._generate_expressions(scope, 3)
            items, columns = self._format_select_list(expressions, scope)
        return Relation(f"select {items} {clauses}", columns, row_count)

    def _generate_grouping(self, depth):
        source, scope, clauses = self._generate_from(depth)
        return self._format_grouping(scope, clauses, source.row_count)

    def _format_grouping(self, scope, clauses, row_count, template="{}"):
        rng, self.has_ties = self.rng, True
        keys = self._generate_expressions(scope, 2)
        aggregates = [generate_aggregate(rng, scope) for _ in range(rng.randint(1, 2))]
        items, columns = self._format_select_list(keys + aggregates, scope)
        references = [
            rng.choice([sql, name, str(index + 1)])
            for index, ((sql, _), name) in enumerate(zip(keys, columns, strict=False))
        ]
        if rng.random() < 0.1:
            references.append(rng.choice(list(scope)))
        grouping = "all" if rng.random() < 0.2 else template.format(", ".join(references))
        having = rng.choice(["", "", "", " having count(*) > 1", " having count(*) % 2 = 1"])
        sql = f"select {items} {clauses} group by {grouping}{having}"
        return Relation(sql, columns, min(row_count, 8 ** len(references)))

    def _generate_distinct(self, depth):
        self.has_ties = True
        source, scope, clauses = self._generate_from(depth)
        keys = self._generate_expressions(scope, 3)
        items, columns = self._format_select_list(keys, scope)
        sql = f"select distinct {items} {clauses}"
        if self.rng.random() < 0.15:
            sql = f"select distinct on ({', '.join(columns)}) {items} {clauses}"
        elif self.rng.random() < 0.2:
            order, columns = self._generate_total_order(source), source.columns
            sql = f"select distinct on ({keys[0][0]}) * {clauses} order by {order}"
        return Relation(sql, columns, source.row_count)

    def _generate_total_order(self, source):
        """Return sort keys under which only equal rows tie."""
        names = self.rng.sample(list(source.columns), len(source.columns))
        return ", ".join(f"t.{n}{self.rng.choice(['', ' desc', ' nulls first'])}" for n in names)

    def _generate_window(self, depth, is_partitioned=True):
        rng, self.has_ties = self.rng, True
        source, scope, clauses = self._generate_from(depth)
        keys = ", ".join(sql for sql, _ in self._generate_expressions(scope, 2))
        partition = f"partition by {keys} " if is_partitioned else ""
        total_order = f"order by {self._generate_total_order(source)}"
        peer_order = f"order by {rng.choice(list(scope))}"
        argument, argument_type = rng.choice(list(scope.items()))
        function, type_class, order = rng.choice(
            [
                ("row_number()", INTEGER, total_order),
                (f"lag({argument})", argument_type, total_order),
                (f"count({argument})", INTEGER, f"{total_order} rows 2 preceding"),
                (rng.choice(["rank()", "dense_rank()"]), INTEGER, peer_order),
                ("count(*)", INTEGER, rng.choice(["", peer_order])),
                (f"max({argument})", argument_type, rng.choice(["", peer_order])),
            ]
        )
        call = f"{function} over ({partition}{order})"
        if rng.random() < 0.3:
            call, clauses = f"{function} over w", f"{clauses} window w as ({partition}{order})"
        expressions = self._sample_items(scope.items(), 4)
        has_qualify = type_class is INTEGER and rng.random() < 0.5
        if not has_qualify or rng.random() < 0.5:
            expressions.append((call, type_class))
        if rng.random() < 0.2:
            second_key = rng.choice([keys, rng.choice(list(scope))])
            expressions.insert(0, (f"count(*) over (partition by {second_key})", INTEGER))
        items, columns = self._format_select_list(expressions, scope)
        if has_qualify:
            is_aliased = expressions[-1][0] == call and list(columns)[-1] not in source.columns
            clauses += f" qualify {list(columns)[-1] if is_aliased else call} <= 2"
        return Relation(f"select {items} {clauses}", columns, source.row_count)

    def _generate_fallback(self, depth):
        """Return a query with a construct that rules out a refresh for at least one input."""
        rng, self.has_ties = self.rng, True
        construct = rng.choice(["join", "window", "limit", "rollup", "total", *["subquery"] * 3])
        if construct == "join":
            return self._generate_join(depth, ["full join", "right join"])
        if construct == "window":
            return self._generate_window(depth, is_partitioned=False)
        source = self._generate_source(depth)
        scope, clauses = build_scope(source, "t."), f"from {source.sql} as t"
        if construct == "rollup":
            return self._format_grouping(scope, clauses, source.row_count, "rollup ({})")
        if construct == "total":
            items, columns = self._format_select_list([generate_aggregate(rng, scope)], scope)
            return Relation(f"select {items} {clauses}", columns, 1)
        if construct == "limit":
            order = self._generate_total_order(source)
            return source._replace(sql=f"select * {clauses} order by {order} limit 7")
        inner = self._generate_source(depth - 1)
        inner_scope, inner_from = build_scope(inner, "i."), f"from {inner.sql} as i"
        correlation = generate_join_condition(rng, scope, inner_scope) or "true"
        outer, type_class = rng.choice(list(scope.items()))
        column = rng.choice(filter_scope(inner_scope, type_class) or ["null"])
        negation = rng.choice(["", "not "])
        condition = rng.choice(
            [
                f"{negation}exists (select 1 {inner_from} where {correlation})",
                f"{outer} {negation}in (select {column} {inner_from})",
                f"{outer} < (select max({column}) {inner_from})",
                f"(select count(*) {inner_from} where {correlation}) % 2 = 0",
            ]
        )
        return source._replace(sql=f"select * {clauses} where {condition}")


def build_scope(relation, qualifier):
    return {qualifier + name: type_class for name, type_class in relation.columns.items()}
