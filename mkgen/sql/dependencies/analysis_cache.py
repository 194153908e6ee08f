"""Analyzes SQL once per normalized form: its tokens without integers and relation names.

Most of a project's tests, and many of its models, differ in nothing else.
"""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mkgen.cache.parse_cache import ParseCache
from mkgen.model.sql_analysis import SqlAnalysis
from mkgen.sql.dependencies.token_analysis import BARE_CALLS
from mkgen.sql.dialect import SqlDialect
from mkgen.sql.tokenizer import digest_statements, digest_tokens
from mkgen.util.process_pool import map_in_chunks, prefork_worker
lazy from mkgen.sql.dependencies.analyzer import analyze_sql

SOURCE_KEYWORDS = frozenset({"from", "FROM", "join", "JOIN"})


class AnalysisRequest(NamedTuple):
    sql: str
    dialect: SqlDialect
    by_output: bool
    digest: str  # of the original tokens
    cache_key: str
    names: tuple[str, ...]  # the relation names that normalization removed


class AnalysisResult(NamedTuple):
    """If `is_reusable`, `names` can be substituted to get the analysis of another request."""

    analysis: SqlAnalysis
    names: tuple[str, ...]
    is_reusable: bool


Analyzer = Callable[[Sequence[AnalysisRequest]], dict[str, AnalysisResult]]  # by `cache_key`


def create_analysis_request(
    sql: str, dialect: SqlDialect, by_output: bool = False
) -> AnalysisRequest:
    """`by_output` also requests `SqlAnalysis.outputs`, whose digests depend on every token."""
    statements = dialect.parse_statements(sql)
    digest = digest_statements(statements)
    if by_output or len(statements) != 1:
        cache_key = f"{dialect.sqlglot_name} {by_output} {digest}"
        return AnalysisRequest(sql, dialect, by_output, digest, cache_key, ())
    tokens, names = _normalize_tokens(statements[0].tokens, dialect.lexical_rules.identifier_quote)
    cache_key = digest_tokens((dialect.sqlglot_name, *tokens))
    return AnalysisRequest(sql, dialect, False, digest, cache_key, names)


def analyze_requests(requests: Sequence[AnalysisRequest]) -> dict[str, AnalysisResult]:
    results = {}
    for request in requests:
        analysis = analyze_sql(request.sql, request.dialect, request.by_output)
        is_reusable = _is_reusable(analysis, request.names)
        results[request.cache_key] = AnalysisResult(analysis, request.names, is_reusable)
    return results


def start_background_analyzer(dialect: SqlDialect) -> contextlib.AbstractContextManager[Analyzer]:
    """Import sqlglot in another process, which then analyzes the requests on all cores."""

    def analyze_in_parallel(requests: Sequence[AnalysisRequest]) -> dict[str, AnalysisResult]:
        chunks = map_in_chunks(analyze_requests, requests)
        return {key: result for chunk in chunks for key, result in chunk.items()}

    if "sqlglot" in sys.modules:
        return contextlib.nullcontext(analyze_in_parallel)
    warm_up_request = create_analysis_request("select 1", dialect)
    return prefork_worker(lambda: analyze_requests([warm_up_request]), analyze_in_parallel)


def get_analyses(
    requests: Sequence[AnalysisRequest], cache: ParseCache, analyzer: Analyzer = analyze_requests
) -> list[SqlAnalysis]:
    """sqlglot parses only one request for each `cache_key` that is not in `cache`."""
    by_key = {request.cache_key: request for request in requests}
    if misses := [by_key[key] for key in by_key if cache.get_value("sql", key) is None]:
        for cache_key, result in analyzer(misses).items():
            cache.store_value("sql", cache_key, result, source_text=by_key[cache_key].sql)
    return [_adapt_cached_analysis(request, cache) for request in requests]


def _normalize_tokens(original_tokens: list[str], quote: str) -> tuple[list[str], tuple[str, ...]]:
    """Remove a name if it occurs only where `ref` puts it: last in `from "a"."b"."c"`."""
    tokens = ["0" if token.isdigit() and token.isascii() else token for token in original_tokens]
    indexes_by_name: dict[str, list[int]] = {}
    for start in [index for index, token in enumerate(tokens) if token in SOURCE_KEYWORDS]:
        match tokens[start + 2 : start + 6]:
            case [".", _, ".", last] if last[0] == last[-1] == quote and last[1:-1].isidentifier():
                indexes_by_name.setdefault(last[1:-1].lower(), []).append(start + 5)
                tokens[start + 5] = ""
    other_names = {token.strip(quote + "'").lower() for token in set(tokens)} | BARE_CALLS
    for ordinal, (name, indexes) in enumerate(indexes_by_name.items()):
        for index in indexes:
            tokens[index] = original_tokens[index] if name in other_names else f" {ordinal}"
    return tokens, tuple(name for name in indexes_by_name if name not in other_names)


def _is_reusable(analysis: SqlAnalysis, names: tuple[str, ...]) -> bool:
    """Return whether each of `names` denotes a relation that is read, and occurs nowhere else."""
    relations = {relation[2] for relation in analysis.relations if len(relation) == 3}
    other_names = analysis.calls.union(*filter(None, analysis.relations.values()))
    texts = " ".join((analysis.volatile_reason or "", *analysis.files)).lower()
    return not (analysis.writes or analysis.written_files) and all(
        name in relations and name not in other_names and name not in texts for name in names
    )


def _adapt_cached_analysis(request: AnalysisRequest, cache: ParseCache) -> SqlAnalysis:
    result: AnalysisResult = cache.get_value("sql", request.cache_key)
    if result.names == request.names:
        return result.analysis._replace(digest=request.digest)
    if not result.is_reusable:
        exact_request = create_analysis_request(request.sql, request.dialect, by_output=True)
        return get_analyses([exact_request], cache)[0]._replace(outputs=None)
    renames = dict(zip(result.names, request.names, strict=True))
    relations = [
        ((*relation[:-1], renames.get(relation[-1], relation[-1])), columns)
        for relation, columns in result.analysis.relations.items()
    ]
    return result.analysis._replace(digest=request.digest, relations=dict(sorted(relations)))
