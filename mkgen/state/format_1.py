"""The spelling of input keys in record format 1. It is frozen: users' databases depend on it.

Every format also uses this spelling inside the digests of views and stored functions, so that
those digests match across formats.
"""

from mkgen.state.inputs import FOREIGN_KEYS_KEY, InputKey, InputKind, InputScope

_HOOK_PREFIX = "for a hook, "
_OUTPUT_FILE_PREFIX = "the file its output "
# A label that ends with a space is followed by the input's name. RELATION matches all other keys.
_LABELS = {
    InputKind.SQL: "its SQL",
    InputKind.CODE: "its code",
    InputKind.CONFIG: "its config",
    InputKind.CONTRACT: "its contract",
    InputKind.HOOKS: "its hooks",
    InputKind.DESCRIPTIONS: "its descriptions",
    InputKind.GRANTS: "its grants",
    InputKind.TEST_MACROS: "its materialization",
    InputKind.SETTINGS: "the database's settings",
    InputKind.ENGINE_VERSION: "the engine's version",
    InputKind.FILE: "the file ",
    InputKind.FUNCTION: "the function ",
    InputKind.TYPE: "the type ",
    InputKind.DATE: "the date",
    InputKind.VIEW_SQL: "SQL",
    InputKind.BATCH_ROWS: "its files' rows",
    InputKind.COLUMNS_READ: "the columns read",
    InputKind.EXISTENCE: "the existence of ",
    InputKind.MACRO: "the macro ",
    InputKind.VARIABLE: "the var ",
    InputKind.ENV_VARIABLE: "the environment variable ",
    InputKind.PROPERTIES: "its YAML",
    InputKind.GRAPH: "the project",
}


def format_nested_key(key: InputKey) -> str:
    """Spell `key`, an input of a view or stored function. Such keys have the scope QUERY."""
    return key.name if key.kind is InputKind.RELATION else _LABELS[key.kind] + key.name


def parse_format_1_key(text: str) -> InputKey:
    if text == "its foreign keys":
        return FOREIGN_KEYS_KEY
    if text.startswith(_OUTPUT_FILE_PREFIX):
        return InputKey(InputKind.FILE, text.removeprefix(_OUTPUT_FILE_PREFIX), InputScope.OUTPUT)
    scope = InputScope.HOOK if _HOOK_PREFIX in text else InputScope.QUERY
    text = text.replace(_HOOK_PREFIX, "", 1)
    for kind, label in _LABELS.items():
        if text == label or (label.endswith(" ") and text.startswith(label)):
            return InputKey(kind, text.removeprefix(label), scope)
    return InputKey(InputKind.RELATION, text, scope)
