"""Finds what SQL reads and writes. It over-approximates: a missed read leaves a table stale."""

from itertools import pairwise

from sqlglot import exp

from mkgen.model.sql_analysis import ColumnDependencies, RowOrder, SqlAnalysis
from mkgen.sql.dependencies.analysis_builder import AnalysisBuilder
from mkgen.sql.dependencies.columns import StatementPart, compute_columns_read, has_positional_keys
from mkgen.sql.dependencies.effects import GENERATOR
from mkgen.sql.dependencies.input_order import find_order_dependence
from mkgen.sql.dependencies.statements import analyze_statement
from mkgen.sql.dependencies.token_analysis import find_call_schemas, find_calls, iterate_top_level
from mkgen.sql.dependencies.visitor import MTIME_RELATION, DependencyVisitor
from mkgen.sql.dialect import SqlDialect
from mkgen.sql.tokenizer import digest_statements, digest_tokens

CLAUSES = frozenset(
    {"fetch", "from", "group", "having", "limit", "offset", "order", "qualify", "where", "window"}
)
# After these tokens, a keyword starts no clause: `is distinct from`, `within group`, `t.order`.
NOT_BEFORE_CLAUSE = frozenset({".", "as", "distinct", "within"})


def analyze_sql(sql: str, dialect: SqlDialect, by_output: bool = True) -> SqlAnalysis:
    """`sql` may have any number of statements. Never raises and never logs."""
    builder = AnalysisBuilder(dialect)
    statements = dialect.parse_statements(sql)
    visitors = [analyze_statement(statement, builder) for statement in statements]
    visitor = visitors[0] if len(visitors) == 1 and not builder.writes else None
    calls = (find_calls(statement.tokens, dialect) for statement in statements)
    return SqlAnalysis(
        digest=digest_statements(statements),
        relations=dict(sorted(builder.relations.items())),
        files=tuple(sorted(builder.files)),
        has_sampling_options=any(option in sql.lower() for option in dialect.file_sampling_options),
        calls=frozenset(builder.unknown_calls.union(*calls)),
        call_schemas=find_call_schemas([t for s in statements for t in s.tokens], dialect),
        unknown_calls=frozenset(builder.unknown_calls),
        volatile_reason=builder.volatile_reason,
        order=_get_row_order(visitor) if visitor else RowOrder.NONE,
        depends_on_order=not visitor or bool(find_order_dependence(sql, visitor.root)),
        outputs=_split_outputs(visitor, statements[0].tokens) if visitor and by_output else None,
        writes=frozenset(builder.writes),
        creates=frozenset(builder.creates),
        written_files=tuple(sorted(builder.written_files)),
        is_opaque=builder.is_opaque,
    )


def _get_row_order(visitor: DependencyVisitor) -> RowOrder:
    """For a UNION ALL, the most ordered branch decides, because its order is observable."""
    visited_ids: set[int] = set()
    sources: list[exp.Expr | RowOrder] = [visitor.root]
    for source in sources:
        if not isinstance(source, RowOrder) and id(source) not in visited_ids:
            visited_ids.add(id(source))
            sources.extend(_list_order_sources(source, visitor))
    ranked_orders = (RowOrder.EXPLICIT, RowOrder.INHERITED)
    return next((order for order in ranked_orders if order in sources), RowOrder.NONE)


def _list_order_sources(node: exp.Expr, visitor: DependencyVisitor) -> list[exp.Expr | RowOrder]:
    """Return the order that `node` imposes, or the nodes whose order it preserves."""
    args = node.args
    if args.get("order"):
        return [RowOrder.EXPLICIT]
    if any(args.get(key) for key in ("distinct", "group", "joins", "laterals", "pivots")):
        return []
    if isinstance(node, exp.Select):
        if order := visitor.scopes[id(node)].window_order:
            return [order]
        return [args["from_"].this if args.get("from_") else RowOrder.EXPLICIT]
    if isinstance(node, exp.Union):
        return [node.this, node.expression]
    if isinstance(node, exp.Subquery):
        return [node.this]
    if isinstance(node, exp.Values | exp.Unnest | exp.Describe | exp.Summarize):
        return [RowOrder.EXPLICIT]
    return [visitor.order_sources.get(id(node), RowOrder.NONE)]


def _split_outputs(
    visitor: DependencyVisitor, tokens: list[str]
) -> dict[str, ColumnDependencies] | None:
    """Split a SELECT by output column, so a view's reader depends only on those that it uses."""
    if not isinstance(select := visitor.root, exp.Select):
        return None
    scope = visitor.scopes[id(select)]
    has_star = scope.reads_all_columns or scope.has_qualified_star or visitor.reads_all_columns
    if has_star or select.args.get("distinct") or has_positional_keys(select):
        return None
    named = (output for output in select.expressions if isinstance(output, exp.Alias | exp.Column))
    names = [output.alias_or_name.lower() for output in named]
    item_tokens, remainder = _split_select_list(tokens)
    if "" in names or not len(select.expressions) == len(set(names)) == len(item_tokens):
        return None
    parts = dict(zip(names, visitor.outputs, strict=True))
    texts = dict(zip(names, item_tokens, strict=True))
    digests = {name: digest_tokens(text) for name, text in texts.items()}
    outer_parts = (visitor.remainder, visitor.ctes)

    def get_reads(digest: str, roots: set[str], *shared: StatementPart) -> ColumnDependencies:
        used_names = sorted(_expand_aliases(roots, parts))
        used_parts = [*shared, *(parts[name] for name in used_names)]
        columns = compute_columns_read(used_parts, outer_parts)
        columns.pop(MTIME_RELATION, None)
        digest = digest_tokens([digest, *(digests[name] for name in used_names)])
        return ColumnDependencies(digest, columns)

    def determines_rows(name: str) -> bool:
        part, text = parts[name], texts[name]
        if part.reshapes_rows or (part.has_aggregate and not select.args.get("group")):
            return True
        calls = find_calls(text, visitor.builder.dialect) if "(" in text else ()
        return any(map(GENERATOR.fullmatch, calls))

    determinants = _find_referenced_outputs(visitor.remainder, parts)
    determinants.update(filter(determines_rows, names))
    rows = get_reads(digest_tokens(remainder), determinants, *outer_parts)
    return {"": rows} | {name: get_reads(name, {name}) for name in names}


def _split_select_list(tokens: list[str]) -> tuple[list[list[str]], list[str]]:
    """Return the tokens of each item of the outermost select list, and the remaining tokens."""
    separators: list[int] = []
    end = len(tokens)
    for index, word in iterate_top_level(tokens):
        if word == ("," if separators else "select"):
            separators.append(index)
        elif separators and word in CLAUSES and tokens[index - 1].lower() not in NOT_BEFORE_CLAUSE:
            end = index
            break
    if not separators:
        return [], tokens
    items = [tokens[start + 1 : stop] for start, stop in pairwise([*separators, end])]
    return [item for item in items if item], tokens[: separators[0] + 1] + tokens[end:]


def _find_referenced_outputs(part: StatementPart, outputs: dict[str, StatementPart]) -> set[str]:
    return {reference[0] for reference in part.references if reference[0] in outputs}


def _expand_aliases(names: set[str], outputs: dict[str, StatementPart]) -> set[str]:
    """Return `names` and the outputs that they may transitively reference by alias."""
    reachable, pending = set(names), list(names)
    while pending:
        unvisited = _find_referenced_outputs(outputs[pending.pop()], outputs) - reachable
        reachable |= unvisited
        pending.extend(unvisited)
    return reachable
