"""A typed view of the configs that the build reads from `Node.config`."""

from enum import StrEnum, auto
from typing import NamedTuple

from mkgen.errors import MkgenError
from mkgen.model.configs import HOOK_KEYS
from mkgen.model.node import Node


class RerunPolicy(StrEnum):
    ALWAYS = auto()
    ON_CHANGE = auto()


class RefreshMode(StrEnum):
    AUTO = auto()
    INCREMENTAL = auto()
    FULL = auto()


class HookConfig(NamedTuple):
    sql: str  # unrendered
    in_transaction: bool


class NodeConfig(NamedTuple):
    pre_hooks: tuple[HookConfig, ...]  # in declaration order
    post_hooks: tuple[HookConfig, ...]
    sql_header: str | None
    # These two are the config's own dicts, because stored digests depend on their key order.
    grants: dict[str, list[str]]
    persist_docs: dict[str, bool]
    is_contract_enforced: bool
    full_refresh: bool | None  # None defers to `--full-refresh`


def parse_node_config(node: Node) -> NodeConfig:
    """A key that the resource type of `node` lacks gets a default."""
    config = node.config
    pre_hooks, post_hooks = (
        tuple(HookConfig(hook["sql"], hook["transaction"]) for hook in config.get(key, ()))
        for key in HOOK_KEYS
    )
    return NodeConfig(
        pre_hooks,
        post_hooks,
        sql_header=config.get("sql_header"),
        grants=config.get("grants", {}),
        persist_docs=config.get("persist_docs", {}),
        is_contract_enforced=bool(config.get("contract", {}).get("enforced")),
        full_refresh=config.get("full_refresh"),
    )


def parse_rerun_policy(node: Node) -> RerunPolicy | None:
    """Excludes a policy that `node` inherits from an ephemeral parent."""
    if (policy := node.raw_settings.get("rerun")) and policy not in list(RerunPolicy):
        message = f"`meta.mkgen.rerun` must be always or on_change, got {policy!r}"
        raise MkgenError(message, path=node.path)
    return RerunPolicy(policy) if policy else None


def parse_refresh_mode(node: Node) -> RefreshMode:
    mode = node.raw_settings.get("refresh_mode", RefreshMode.AUTO)
    if mode not in list(RefreshMode):
        message = f"`meta.mkgen.refresh_mode` must be auto, incremental or full, got {mode!r}"
        raise MkgenError(message, path=node.path)
    return RefreshMode(mode)
