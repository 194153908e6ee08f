"""Formats the measurements as Markdown."""

import os
import platform

from bench import checksums
from bench.cases import Case
from bench.measure import Measurement
from bench.tools import PEER_LABELS, Tool

Measurements = dict[str, Measurement]

HEADINGS = (
    "Case",
    "Tool",
    "Threads",
    "Median",
    "Min to max",
    "Peak memory",
    "Same tables",
    "mkgen ÷ tool",
    "Target",
    "Status",
)
MEBIBYTE = 2**20
# The overhead of an append may grow by this factor when the table has ten times the rows.
MAX_APPEND_OVERHEAD_RATIO = 1.5


def format_header(tools: dict[str, Tool], unavailable: dict[str, str], repeats: int) -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    lines = [f"{machine}, Python {platform.python_version()}. Timed runs of each tool: {repeats}."]
    lines += ["Peak memory is that of the largest process.", ""]
    lines += [f"- {PEER_LABELS.get(name, name)}: {tool.version}" for name, tool in tools.items()]
    lines += [
        f"- {PEER_LABELS[name]}: unavailable: {reason}" for name, reason in unavailable.items()
    ]
    return "\n".join([*lines, "", _format_heading(HEADINGS)])


def format_case_rows(case: Case, results: Measurements, checks_targets: bool) -> str:
    mkgen_result = results["mkgen"]
    lines = [
        _format_row(
            case.title,
            "mkgen",
            *_format_statistics(mkgen_result),
            "",
            "",
            "",
            _format_failure(mkgen_result),
        )
    ]
    for name, target in case.target_ratios.items():
        if peer_result := results.get(name):
            comparison = _format_comparison(mkgen_result, peer_result, target, checks_targets)
            lines.append(
                _format_row("", PEER_LABELS[name], *_format_statistics(peer_result), *comparison)
            )
    return "\n".join(lines)


def is_consistent(results: Measurements) -> bool:
    """Whether mkgen succeeded, and its relations equal those of every peer that succeeded."""
    mkgen_result = results["mkgen"]
    successful = [result for result in results.values() if not result.failure]
    return not mkgen_result.failure and all(
        result.relations == mkgen_result.relations for result in successful
    )


def format_scaling(results_by_case: dict[str, Measurements], checks_targets: bool) -> str:
    """Format the targets that compare two cases."""

    def get_pair(
        first: tuple[str, str], second: tuple[str, str]
    ) -> tuple[Measurement, Measurement] | None:
        measurements = [results_by_case.get(case, {}).get(tool) for case, tool in (first, second)]
        return (
            tuple(measurements)
            if all(result and not result.failure for result in measurements)
            else None
        )

    def compute_overhead(case: str) -> float | None:
        pair = get_pair((case, "mkgen"), (case, "floor"))
        return pair and pair[0].median_seconds - pair[1].median_seconds

    lines = []

    def add_row(title: str, value: float, target: float) -> None:
        lines.append(
            _format_row(
                title,
                f"{value:.3g}",
                f"{target:g}",
                _format_target_status(value, target, checks_targets),
            )
        )

    if pair := get_pair(("cold-10000", "mkgen"), ("cold-2000", "mkgen")):
        add_row(
            "Time per model, 10,000 models ÷ 2,000",
            pair[0].median_seconds / pair[1].median_seconds / 5,
            1.3,
        )
    if pair := get_pair(("cold-10000", "mkgen"), ("cold-10000", "floor")):
        extra_gibibytes = (pair[0].peak_bytes - pair[1].peak_bytes) / 2**30
        add_row("GiB above the floor's peak memory, 10,000 models", extra_gibibytes, 1)
    if (small := compute_overhead("append-small")) and (large := compute_overhead("append-large")):
        title = (
            f"Time above the floor to append, large table ({large:.2f} s) ÷ small ({small:.2f} s)"
        )
        if min(small, large) > 0:
            add_row(title, large / small, MAX_APPEND_OVERHEAD_RATIO)
        else:
            lines.append(
                _format_row(
                    title,
                    "below the noise level",
                    f"{MAX_APPEND_OVERHEAD_RATIO:g}",
                    "not evaluated",
                )
            )
    for name in ("csv", "parquet"):
        if pair := get_pair((f"history-{name}", "mkgen"), (f"daily-{name}-add", "mkgen")):
            ratio = pair[0].median_seconds / pair[1].median_seconds
            add_row(f"Time to add a {name} file, 2,000 days ÷ 200", ratio, 2)
        if pair := get_pair((f"daily-{name}-cold", "mkgen"), (f"daily-{name}-cold", "full")):
            suffix = f"after a cold build from {name} files, `auto` ÷ `full`"
            add_row(
                f"Database size {suffix}", pair[0].database_bytes / pair[1].database_bytes, 1.25
            )
            add_row(f"Peak memory {suffix}", pair[0].peak_bytes / pair[1].peak_bytes, 1.25)
    heading = _format_heading(("Scaling", "Measured", "Target", "Status"))
    return "\n".join(["", heading, *lines]) if lines else ""


def _format_statistics(result: Measurement) -> tuple[str, ...]:
    if result.failure:
        return ("",) * 4
    return (
        str(result.threads or ""),
        f"{result.median_seconds:.3f} s",
        f"{min(result.seconds):.3f} to {max(result.seconds):.3f}",
        f"{result.peak_bytes / MEBIBYTE:,.0f} MiB",
    )


def _format_comparison(
    mkgen_result: Measurement, peer_result: Measurement, target: float | None, checks_targets: bool
) -> tuple:
    limit = f"{target:g}" if target else ""
    if mkgen_result.failure or peer_result.failure:
        return "", "", limit, _format_failure(peer_result)
    ratio = mkgen_result.median_seconds / peer_result.median_seconds
    if differing := checksums.list_differences(mkgen_result.relations, peer_result.relations):
        return f"**no**: {len(differing)}, such as {differing[0]}", f"{ratio:.3g}", limit, ""
    status = _format_target_status(ratio, target, checks_targets) if target else ""
    return f"yes, {len(mkgen_result.relations):,}", f"{ratio:.3g}", limit, status


def _format_failure(result: Measurement) -> str:
    return f"**failed**: {result.failure}" if result.failure else ""


def _format_target_status(value: float, target: float, checks_targets: bool) -> str:
    if not checks_targets:
        return "not evaluated"
    return "met" if value <= target else "**missed**"


def _format_heading(names: tuple[str, ...]) -> str:
    return _format_row(*names) + "\n" + _format_row(*["---"] * len(names))


def _format_row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
