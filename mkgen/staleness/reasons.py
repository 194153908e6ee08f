"""The display text of a decision. No code parses it."""

from mkgen.staleness.decision import Decision
from mkgen.state.inputs import SQL_KEY, InputChange, InputKind, InputScope

MAX_NAMED_CHANGES = 3

_INPUT_TEXTS = {
    InputKind.SQL: "its SQL",
    InputKind.CODE: "its code",
    InputKind.CONFIG: "its config",
    InputKind.CONTRACT: "its contract",
    InputKind.HOOKS: "its hooks",
    InputKind.DESCRIPTIONS: "its descriptions",
    InputKind.GRANTS: "its grants",
    InputKind.FOREIGN_KEYS: "its foreign keys",
    InputKind.ROW_LIMIT: "its row limit",
    InputKind.TEST_MACROS: "its materialization",
    InputKind.SETTINGS: "the database's settings",
    InputKind.ENGINE_VERSION: "the engine's version",
    InputKind.FUNCTION: "the function {}",
    InputKind.PARAMETER_DEFAULTS: "the parameter defaults of {}",
    InputKind.TYPE: "the type {}",
    InputKind.DATE: "the date",
    InputKind.BATCH_ROWS: "its files' rows",
    InputKind.HOOK_SQL: "the SQL of its {}s",
    InputKind.EXISTENCE: "the existence of {}",
    InputKind.MACRO: "the macro {}",
    InputKind.VARIABLE: "the var {}",
    InputKind.ENV_VARIABLE: "the environment variable {}",
    InputKind.PROPERTIES: "its YAML",
    InputKind.GRAPH: "the project",
}
_SCOPE_PREFIXES = {InputScope.HOOK: "for a hook, ", InputScope.CONSUMED: "before its hooks, "}


def format_reason(decision: Decision) -> str:
    if not (changes := list(decision.changes)):
        return decision.detail or decision.cause.value
    # A custom materialization reads the model's own inputs again, in the scope of a hook.
    changes = [change for change in changes if change.key.scope is not InputScope.HOOK] or changes
    if any(change.key == SQL_KEY for change in changes):  # that explains new and removed inputs
        changes = [change for change in changes if change.key == SQL_KEY or None not in change]
    # A glob that has crossed `MAX_INDIVIDUAL_FILES` is one input in place of its files.
    for key, old, new in changes:
        if key.kind is InputKind.FILE and "*" in key.name and None in (old, new):
            changes = [c for c in changes if c.key.kind is not InputKind.FILE] + [
                InputChange(key, "", "")
            ]
            break
    text = ", ".join(map(_format_change, changes[:MAX_NAMED_CHANGES]))
    omitted_count = len(changes) - MAX_NAMED_CHANGES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _format_change(change: InputChange) -> str:
    key, old, new = change
    name = key.name.split(".", 2)[-1] if key.kind is InputKind.RELATION else key.name
    subject = _INPUT_TEXTS.get(key.kind, "{}").format(name)
    if key.kind is InputKind.FILE and key.scope is InputScope.OUTPUT:
        subject = f"its output {subject}"
    if isinstance(old, dict) and isinstance(new, dict):
        columns = [column for column in old | new if column and old.get(column) != new.get(column)]
        if 0 < len(columns) <= MAX_NAMED_CHANGES:
            subject = ", ".join(f"{name}.{column}" for column in columns)
    predicate = "is new" if old is None else "was removed" if new is None else "changed"
    return f"{_SCOPE_PREFIXES.get(key.scope, '')}{subject} {predicate}"
