"""Maps the nodes of a parsed query back to its text.

A refresh runs pieces of the user's own text. SQL that sqlglot generates may mean something else:
it drops unexpected arguments, for example.
"""

import bisect
from collections.abc import Iterator
from itertools import accumulate, product

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from mkgen.model.relation_name import RelationName
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.sql.dialect import SqlDialect

# How many tokens a node may have before its first name or literal, and after its last.
MAX_LEADING_TOKENS = 16
MAX_TRAILING_TOKENS = 48
_DEPTH_CHANGES = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_QUERY_STARTS = frozenset({"select", "from", "values", "("})
_QUERY_FOLLOWERS = frozenset(
    {"", ";", ")", "union", "except", "intersect", "order", "limit", "offset", "fetch"}
)


class SqlText:
    """The query of a model, or that of the view `view`. A span is a range of token indexes."""

    def __init__(
        self, sql: str, analysis: SqlAnalysis, dialect: SqlDialect, view: RelationName | None = None
    ) -> None:
        self.sql = sql
        self.analysis = analysis
        self.view = view
        self._dialect_name = dialect.sqlglot_name
        self._tokens = list(dialect.tokenize(sql))
        self.words = [token.lower() for token, _ in self._tokens] + [""]
        self._offsets = [offset for _, offset in self._tokens]
        self._depths = [0, *accumulate(_DEPTH_CHANGES.get(word, 0) for word in self.words)]
        self._spans: dict[int, range | None] = {}  # by the id of the node
        self.root = sqlglot.parse_one(sql, dialect=self._dialect_name)

    def get_text(self, span: range) -> str:
        if not span:
            return ""
        token, offset = self._tokens[span[-1]]
        return self.sql[self._offsets[span.start] : offset + len(token)]

    def get_line(self, node: exp.Expr) -> str:
        """Return the line on which `node` begins, approximately."""
        span = self.find_name_span(node)
        if not span:
            return self.get_line(node.parent) if node.parent else ""
        return self.sql.split("\n")[self.sql.count("\n", 0, self._offsets[span.start])].strip()

    def find_name_span(self, *nodes: exp.Expr) -> range:
        """Return the span of the names and literals in `nodes`: sqlglot locates only those."""
        parts = (part for node in nodes for part in node.walk() if self._is_located(part))
        indexes = [bisect.bisect(self._offsets, part.meta["start"]) - 1 for part in parts]
        return range(min(indexes), max(indexes) + 1) if indexes else range(0)

    def find_call(self, name: str) -> exp.Expr | None:
        """Return a call of the lower-case function `name`."""
        calls = (call for call in self.root.find_all(exp.Func) if self._is_located(call))
        return next((c for c in calls if self.words[self.find_name_span(c).start] == name), None)

    def find_closing_bracket(self, index: int) -> int:
        return self._depths.index(self._depths[index], index + 1) - 1

    def find_opening_bracket(self, index: int) -> int:
        """Return the index of the innermost bracket that encloses the token at `index`."""
        return next(i for i in reversed(range(index)) if self._depths[i] < self._depths[index])

    def split_arguments(self, opening_index: int) -> list[str]:
        closing_index = self.find_closing_bracket(opening_index)
        depth = self._depths[closing_index]
        inner = range(opening_index, closing_index)
        commas = [i for i in inner if self.words[i] == "," and self._depths[i] == depth]
        bounds = zip([opening_index, *commas], [*commas, closing_index], strict=True)
        return [self.get_text(range(start + 1, stop)) for start, stop in bounds]

    def find_span(self, node: exp.Expr) -> range | None:
        """Return the shortest span that parses to `node`, without a query's WITH clause."""
        if isinstance(node, exp.Column):
            return self.find_name_span(node)
        if id(node) not in self._spans:
            expected = node
            if node.args.get("with_"):
                expected = node.copy()
                expected.set("with_", None)
            spans = self._iterate_candidate_spans(expected)
            self._spans[id(node)] = next((s for s in spans if self._parses_to(s, expected)), None)
        return self._spans[id(node)]

    def _is_located(self, node: exp.Expr) -> bool:
        """A node that sqlglot adds, such as the star of `from t`, has a position in other text."""
        if (start := node.meta.get("start")) is None:
            return False
        text = self.sql[start : node.meta["end"] + 1]
        if isinstance(node, exp.Identifier):
            return node.name.lower() in text.lower() or bool(node.quoted and text[:1] in "\"'")
        return text == "*" or not isinstance(node, exp.Star)

    def _iterate_candidate_spans(self, node: exp.Expr) -> Iterator[range]:
        if not (inner := self.find_name_span(node)):
            return
        starts = list(range(max(inner.start - MAX_LEADING_TOKENS, 0), inner.start + 1))
        stops = list(range(inner.stop, min(inner.stop + MAX_TRAILING_TOKENS, len(self.words))))
        if isinstance(node, exp.Query):
            starts = [index for index in starts if self.words[index] in _QUERY_STARTS]
            stops = [index for index in stops if self.words[index] in _QUERY_FOLLOWERS]
        depths = self._depths
        for start, stop in sorted(product(starts, stops), key=lambda pair: pair[1] - pair[0]):
            if depths[start] == depths[stop] == min(depths[start:stop]):
                yield range(start, stop)

    def _parses_to(self, span: range, expected: exp.Expr) -> bool:
        is_query = isinstance(expected, exp.Query)
        template = "with query as ({}) select 1" if is_query else "select {}"
        try:
            tree = sqlglot.parse_one(template.format(self.get_text(span)), self._dialect_name)
        except SqlglotError:
            return False
        if is_query:
            return bool(tree.args["with_"].expressions[0].this == expected)
        return tree.expressions == [expected]
