"""Validate the project and write manifest.json, without opening the database."""

from collections import Counter

from mkgen.cli.options.flags import create_dbt_parser
from mkgen.cli.options.invocation import create_invocation

EXAMPLES = "mkgen parse --warn-error\nmkgen parse --target prod --target-path prod-artifacts"


def main(command: str, argv: list[str]) -> None:
    args = create_dbt_parser(command, __doc__, EXAMPLES).parse_arguments(argv)
    invocation = create_invocation(command, args)
    invocation.report_warnings()
    invocation.save_manifest()
    counts = Counter(node.resource_type for node in invocation.project.plan.nodes.values())
    summary = ", ".join(f"{counts[name]:,} {name.replace('_', ' ')}" for name in sorted(counts))
    invocation.print_progress(f"mkgen: nodes by type: {summary or 'none'}")
