"""Renders the steps as a Makefile or a justfile, including all escaping for the two formats."""

import re
from collections.abc import Iterable, Mapping

from mkgen import PROTOCOL
from mkgen.graph.selection.requested_nodes import list_goal_names
from mkgen.graph.steps import Step
from mkgen.make.markers import format_marker_name
from mkgen.make.recipe_protocol import RECIPE
from mkgen.model.node import BUILDABLE_TYPES
from mkgen.model.plan import Plan
from mkgen.util.digests import compute_digest
from mkgen.util.resources import TEMPLATE_DIRECTORY

SIGNATURE = "# Written by mkgen."
JUST_RESERVED = frozenset({"build", "run", "mkgen", "set", "alias", "export", "import", "mod"})
_MAKE_NAME = re.compile(r"[\w.\-/]+")
_JUST_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]*")
_PLACEHOLDER = re.compile(r"@(GRAPH|PROTOCOL|RECIPE|NAMES|RULES)@")


def format_just_recipe_name(unique_id: str) -> str:
    """just allows no `.` or `+` in a name. Append a digest if replacing them is ambiguous."""
    marker_name = format_marker_name(unique_id)
    name = marker_name.replace(".", "-").replace("+", "_")
    is_ambiguous = "-" in marker_name or "+" in marker_name
    return f"_{name}-{compute_digest(marker_name)[:8]}" if is_ambiguous else f"_{name}"


def format_make_rules(plan: Plan, steps: Mapping[str, Step]) -> str:
    rules = []
    for unique_id, step in steps.items():
        # Omit a path that make cannot express. The input snapshot still detects its changes.
        path = plan.nodes[unique_id].path
        is_valid_name = _MAKE_NAME.fullmatch(path) and not path.startswith(("/", "-"))
        prerequisites = [path] if is_valid_name else []
        prerequisites += [f"$M/{format_marker_name(parent)}" for parent in step.prerequisites]
        wrapped = " \\\n  ".join(prerequisites)
        rules.append(f"$M/{format_marker_name(unique_id)}: {wrapped}\n\t$(run)\n")
    return "\n".join(rules)


def format_just_rules(steps: Mapping[str, Step]) -> str:
    rules = []
    for unique_id, step in steps.items():
        parents = [format_just_recipe_name(key) for key in step.prerequisites if key in steps]
        header = " ".join([f"{format_just_recipe_name(unique_id)}:", *parents])
        rules.append(f"{header}\n    @{{{{ run }}}} {format_marker_name(unique_id)}\n")
    return "\n".join(rules)


def list_make_goals(plan: Plan) -> list[str]:
    """Return the node names that a rule in local.mk can use as prerequisites."""
    goal_types = (*BUILDABLE_TYPES, "exposure")
    nodes = [node for node in plan.nodes.values() if node.resource_type in goal_types]
    names = dict.fromkeys(name for node in nodes for name in list_goal_names(node))
    return [name for name in names if _MAKE_NAME.fullmatch(name)]


def render_makefile(rules: str) -> str:
    return _render_template("Makefile", rules, RECIPE=RECIPE.replace("$", "$$"))


def render_justfile(rules: str, names: Iterable[str] = ()) -> str:
    names = [name for name in filter(_JUST_NAME.fullmatch, names) if name not in JUST_RESERVED]
    recipes = "\n".join(f'{name}: (build "{name}")' for name in names)
    return _render_template("justfile", rules, RECIPE=RECIPE, NAMES=recipes)


def _render_template(template: str, rules: str, **fields: str) -> str:
    fields |= {"RULES": rules, "GRAPH": compute_digest(rules), "PROTOCOL": PROTOCOL}
    with open(f"{TEMPLATE_DIRECTORY}/{template}", encoding="utf-8") as file:
        return _PLACEHOLDER.sub(lambda match: fields[match[1]], file.read())
