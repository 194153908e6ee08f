"""The typed view of a node's config, and the enums that replace plain strings."""

import json

import pytest

from mkgen.errors import MkgenError
from mkgen.model.configs import resolve_config
from mkgen.model.node import Node, Package, ResourceType
from mkgen.model.node_config import (
    HookConfig,
    NodeConfig,
    RerunPolicy,
    parse_node_config,
    parse_rerun_policy,
)


def create_node(resource_type=ResourceType.MODEL, **config):
    node = Node("id", resource_type, "orders", "shop", "orders.sql", ("shop", "orders"), {}, {})
    return node._replace(config=resolve_config(node, {"shop": Package("shop", ".", {})}, [config]))


@pytest.mark.parametrize("resource_type", ResourceType)
def test_unconfigured_node_gets_defaults(resource_type):
    expected = NodeConfig((), (), None, {}, {}, False, None)
    assert parse_node_config(create_node(resource_type)) == expected


def test_each_config_is_parsed():
    node = create_node(
        pre_hook=["select 1", {"sql": "select 2", "transaction": False}],
        post_hook="select 3",
        sql_header="set threads = 1;",
        grants={"select": "analyst"},
        persist_docs={"relation": True},
        contract={"enforced": True},
        full_refresh=False,
        meta={"mkgen": {"rerun": "on_change"}},
    )
    assert parse_node_config(node) == NodeConfig(
        pre_hooks=(HookConfig("select 1", True), HookConfig("select 2", False)),
        post_hooks=(HookConfig("select 3", True),),
        sql_header="set threads = 1;",
        grants={"select": ["analyst"]},
        persist_docs={"relation": True},
        is_contract_enforced=True,
        full_refresh=False,
    )
    assert parse_rerun_policy(node) is RerunPolicy.ON_CHANGE


@pytest.mark.parametrize("policy", ["never", ["always"], True])
def test_invalid_rerun_policy_is_rejected(policy):
    with pytest.raises(MkgenError, match=r"orders\.sql: .* must be always or on_change, got"):
        parse_rerun_policy(create_node(meta={"mkgen": {"rerun": policy}}))


def test_resource_type_has_the_repr_and_json_of_its_string():
    enum_node, string_node = create_node(ResourceType.UNIT_TEST), create_node("unit_test")
    assert repr(enum_node) == repr(string_node)
    assert json.dumps(enum_node) == json.dumps(string_node)
