"""Nodes, macros and packages. Paths are relative to the project directory."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

from mkgen.model.relation_name import RelationName

JsonDict = dict[str, Any]


class ResourceType(StrEnum):
    MODEL = auto()
    SEED = auto()
    SNAPSHOT = auto()
    FUNCTION = auto()
    SOURCE = auto()
    TEST = auto()
    UNIT_TEST = auto()
    ANALYSIS = auto()
    OPERATION = auto()
    EXPOSURE = auto()
    METRIC = auto()
    SEMANTIC_MODEL = auto()
    SAVED_QUERY = auto()
    GROUP = auto()

    def __repr__(self) -> str:
        """Match the plain string, because digests hash the `repr` and Jinja can print it."""
        return repr(self.value)


BUILDABLE_TYPES = frozenset[str](
    {ResourceType.MODEL, ResourceType.SEED, ResourceType.SNAPSHOT, ResourceType.FUNCTION}
)
TEST_TYPES = frozenset[str]({ResourceType.TEST, ResourceType.UNIT_TEST})
EPHEMERAL_PREFIX = "__dbt__cte__"  # of the name of an ephemeral model's CTE


class Ref(NamedTuple):
    name: str
    package: str | None = None
    version: str | None = None
    is_function: bool = False  # from `function()` rather than `ref()`


class Macro(NamedTuple):
    """A `macro`, `test` or `materialization` block. `name` is its name in dbt's manifest."""

    package: str
    name: str
    code: str
    path: str
    line: int
    properties: JsonDict | None = None  # its entry under `macros:` in YAML, with `patch_path`

    @property
    def unique_id(self) -> str:
        return f"macro.{self.package}.{self.name}"


def is_built_in_macro(unique_id: str) -> bool:
    return unique_id.startswith("macro.dbt.")


class Node(NamedTuple):
    """A resource that has a unique ID in dbt's manifest, other than a macro or a doc block.

    `properties` is its YAML entry with descriptions rendered, without `config` and tests, and with
    `columns` keyed by name. A source has the table's entry merged over the source's, plus
    `source_name` and `source_description`. A generic test adds `test_metadata` (name, namespace,
    kwargs), `column_name` and `attached_node`; a versioned model, `version` and `latest_version`.
    """

    unique_id: str
    resource_type: ResourceType
    name: str
    package: str
    path: str
    fqn: tuple[str, ...]
    properties: JsonDict
    config: JsonDict  # resolved; hooks are under `pre-hook` and `post-hook`
    code: str = ""
    line: int = 1  # the line of `path` at which `code` starts
    language: str = "sql"
    patch_path: str | None = None  # the YAML file that defines `properties`
    checksum: str = ""  # as dbt computes it
    unrendered_config: JsonDict | None = None
    relation: RelationName = RelationName("", "", "")  # as the database stores it
    unfolded_relation: RelationName | None = None  # as the project spells it, if that differs
    relation_name: str | None = None  # the rendered `ref` or `source`; None if it has no relation
    refs: tuple[Ref, ...] = ()
    sources: tuple[tuple[str, str], ...] = ()
    depends_on: tuple[str, ...] = ()  # the unique IDs that `refs` and `sources` resolve to
    macros: tuple[str, ...] = ()  # the unique IDs of the macros called during parsing

    @property
    def materialized(self) -> str:
        return str(self.config.get("materialized", ""))

    @property
    def declared_relation(self) -> RelationName:
        """The name that templates and dbt's artifacts show."""
        return self.unfolded_relation or self.relation

    @property
    def is_source(self) -> bool:
        return self.resource_type == ResourceType.SOURCE

    @property
    def is_model(self) -> bool:
        return self.resource_type == ResourceType.MODEL

    @property
    def is_function(self) -> bool:
        return self.resource_type == ResourceType.FUNCTION

    @property
    def reading_query(self) -> str | None:
        """A query whose inputs are all of the node's relation or function. It need not run."""
        template = "select {}()" if self.is_function else "select * from {}"
        return self.relation_name and template.format(self.relation_name)

    @property
    def is_generic_test(self) -> bool:
        return "test_metadata" in self.properties

    @property
    def is_buildable(self) -> bool:
        return self.resource_type in BUILDABLE_TYPES

    @property
    def has_relation(self) -> bool:
        """Whether a build stores this node in the database."""
        return self.is_buildable and self.relation_name is not None

    @property
    def version(self) -> Any:
        """The `v` of a versioned model, as a number or a string. None for any other node."""
        return self.properties.get("version")

    @property
    def is_ephemeral(self) -> bool:
        return self.config.get("materialized") == "ephemeral"

    @property
    def tags(self) -> list[str]:
        return list(self.config.get("tags", ()))

    @property
    def raw_settings(self) -> JsonDict:
        """The unvalidated `meta.mkgen`. A value that is no mapping stands for `rerun`."""
        settings = self.config.get("meta", {}).get("mkgen")
        return settings if isinstance(settings, dict) else {"rerun": settings}

    @property
    def label(self) -> str:
        """The name used in output and on the command line."""
        if self.is_source:
            return f"{self.properties['source_name']}.{self.name}"
        return self.name if self.version is None else f"{self.name}.v{self.version}"


class Package(NamedTuple):
    name: str
    root: str  # "." for the root project
    settings: JsonDict  # its dbt_project.yml, rendered except for hooks and vars

    @property
    def flags(self) -> JsonDict:
        return self.settings.get("flags") or {}


type NodesById = dict[str, Node]
type PackagesByName = dict[str, Package]  # the root project comes first
