"""run_results.json: the result of each node, and the arguments that `retry` repeats."""

import os
from collections.abc import Iterable

from mkgen.artifacts.common import build_metadata, build_timing, format_json
from mkgen.artifacts.secrets import mask_credentials, redact_values
from mkgen.cache.files import write_atomically
from mkgen.model.node import JsonDict
from mkgen.model.plan import Plan
from mkgen.model.request import BuildRequest
from mkgen.model.results import NodeResult
lazy from mkgen.project.load import parse_vars

# The fields of `BuildRequest` that are stored under their own name.
REQUEST_FIELDS = """select exclude selector state favor_state full_refresh empty event_time_start
    event_time_end warn_error goals force indirect_selection defer_state"""


def write_run_results(
    plan: Plan,
    request: BuildRequest,
    results: Iterable[NodeResult],
    duration: float,
    invocation_id: str,
    extra_args: JsonDict | None = None,
) -> None:
    args = _build_args(request) | (extra_args or {})
    args |= {key: mask_credentials(args[key]) for key in ("vars", "args") if key in args}
    content = {
        "metadata": build_metadata("run-results/v6", invocation_id),
        "results": [_build_result_entry(plan, result) for result in results],
        "elapsed_time": duration,
        "args": args,
    }
    write_atomically(f"{plan.target_path}/run_results.json", format_json(content))


def _build_args(request: BuildRequest) -> JsonDict:
    """Use dbt's names. As in dbt, unset arguments are omitted."""
    options = request.options
    args = {name: getattr(request, name) for name in REQUEST_FIELDS.split()} | {
        "which": request.command,
        "vars": parse_vars(options.vars) if options.vars else {},
        "target": options.target,
        "profile": options.profile,
        "profiles_dir": options.profiles_dir and os.path.abspath(options.profiles_dir),
        "store_failures": options.store_failures,
        "defer": request.defer_state is not None,
    }
    return {name: value for name, value in args.items() if value is not None}


def _build_result_entry(plan: Plan, result: NodeResult) -> JsonDict:
    compiled = plan.compiled.get(result.unique_id)
    node = plan.nodes.get(result.unique_id)
    compiled_code = compiled.sql if compiled and compiled.is_final else None
    adapter_response: JsonDict = {"_message": result.reason} if result.reason else {}
    if result.row_count is not None:
        adapter_response["rows_affected"] = result.row_count
    if changes := result.row_changes:
        adapter_response["code"] = "INCREMENTAL"
        adapter_response |= {"rows_added": changes.added, "rows_removed": changes.removed}
    return {
        "unique_id": result.unique_id,
        "status": result.status,
        "timing": build_timing(result.started_at, result.duration),
        "thread_id": result.thread,
        "execution_time": result.duration,
        "adapter_response": redact_values(adapter_response),
        "message": redact_values(result.message) or None,
        "failures": result.failure_count,
        "compiled": compiled_code is not None,
        "compiled_code": redact_values(compiled_code),
        "relation_name": node.relation_name if node else None,
        "batch_results": None,
    }
