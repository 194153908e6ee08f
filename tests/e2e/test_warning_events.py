"""`--warn-error-options` selects each warning by the name of dbt's equivalent event."""

import pytest
from support.project import PROJECT

SCHEMA = "models/schema.yml"
UNIT_TEST = {
    "models/d_v1.sql": "select 1 as id",
    SCHEMA: "models: [{name: d, versions: [{v: 1}]}]\n"
    "unit_tests: [{name: u, model: d, versions: {exclude: [1]}, expect: {rows: []}}]",
}
CASES = [
    ("NoNodesForSelectionCriteria", {}, "-s m absent"),
    ("NothingToDo", {}, "--resource-type seed"),
    ("NoNodesSelected", {}, "--resource-type seed"),
    ("NoNodeForYamlKey", {SCHEMA: "models: [{name: absent}]"}, ""),
    ("NoNodeForYamlKey", {SCHEMA: "macros: [{name: absent}]"}, ""),
    ("NoNodeForYamlKey", {SCHEMA: "sources: [{name: s, overrides: p}]"}, ""),
    ("NodeNotFoundOrDisabled", {"tests/t.sql": "from {{ ref('absent') }}"}, ""),
    ("NodeNotFoundOrDisabled", UNIT_TEST, ""),
    ("UnusedResourceConfigPath", {"dbt_project.yml": PROJECT + "    mart: {+tags: a}"}, ""),
    ("WrongResourceSchemaFile", {SCHEMA: "seeds: [{name: m}]"}, ""),
    ("DuplicateYAMLKeysDeprecation", {SCHEMA: "models: []\nmodels: []"}, ""),
    ("CustomKeyInObjectDeprecation", {SCHEMA: "models: [{name: m, colums: []}]"}, ""),
    ("CustomKeyInObjectDeprecation", {"vars.yml": "rate: 5"}, ""),
]


def run_ls(shop, rules, options="", ok=True):
    return shop.run_command(f"mkgen ls {options} --warn-error-options '{{{rules}}}'", ok=ok).output


@pytest.mark.parametrize(("event", "files", "options"), CASES)
def test_event_name_selects_its_warning(shop, event, files, options):
    shop.write_model("m", "select 1 as id")
    shop.write_files(files)
    assert "warning: " in run_ls(shop, f"error: all, warn: [{event}]", options)
    # These runs load the warnings from the cached plan.
    assert "makes this warning an error" in run_ls(shop, f"error: [{event}]", options, ok=False)
    assert "warning: " not in run_ls(shop, f"silence: [{event}]", options)


def test_warning_without_an_event_matches_only_the_wildcard(shop):
    shop.write_model("m", "select 1 as id")
    shop.write_files({"snapshots/s.sql": "select 1"})
    events = ", ".join(event for event, _, _ in CASES)
    assert "the file is ignored" in run_ls(shop, f"error: [{events}]")
    assert "makes this warning an error" in run_ls(shop, "error: all", ok=False)


def test_user_text_in_a_warning_does_not_select_an_event(shop):
    shop.write_model("m", "select 1 as id")
    shop.write_files({SCHEMA: "models: [{name: duplicate key}]"})
    assert "there is no model" in run_ls(shop, "error: [DuplicateYAMLKeysDeprecation]")
