"""dbt's selector grammar, on a small in-memory plan."""

import json

import pytest

from mkgen.errors import MkgenError
from mkgen.graph.selection.evaluation import evaluate_selectors
from mkgen.model.node import Macro, Node, Package
from mkgen.model.plan import Plan
from mkgen.model.relation_name import RelationName
from mkgen.model.request import BuildRequest

CONTRACT = {"contract": {"enforced": True}, "materialized": "table"}


def create_node(
    resource_type, path, parents=(), package="shop", config=None, properties=None, **fields
):
    *directories, name = path.split("/")
    root = "" if package == "shop" else f"dbt_packages/{package}/"
    fields = {"fqn": (package, *directories, name), "unique_id": f"{resource_type}.{name}"} | fields
    return Node(
        resource_type=resource_type,
        name=name,
        package=package,
        path=f"{root}models/{path}.sql",
        properties=properties or {},
        config=config or {},
        unrendered_config=config,
        depends_on=tuple(parents),
        **fields,
    )


def create_model_version(number):
    properties = {"version": number, "latest_version": 2}
    fqn, unique_id = ("shop", "dim", f"v{number}"), f"model.dim_v{number}"
    return create_node("model", "dim", properties=properties, fqn=fqn, unique_id=unique_id)


def create_generic_test(name, macro, parents, **config):
    return create_node(
        "test", name, parents, config=config, properties={"test_metadata": {"name": macro}}
    )


NODES = [
    create_node(
        "source",
        "bank",
        properties={"source_name": "raw"},
        relation=RelationName("d", "raw", "bank"),
    ),
    create_node("seed", "rates", checksum="abc"),
    create_node(
        "model", "staging/stg", ["source.bank"], config={"tags": ["daily"]}, code="select 1"
    ),
    create_node(
        "model",
        "marts/sales",
        ["model.stg", "seed.rates"],
        config=CONTRACT | {"group": "money", "access": "public", "meta": {"pii": True}},
        properties={"columns": {"id": {"data_type": "int"}}},
        patch_path="models/marts.yml",
        macros=("macro.shop.cents", "macro.dbt.concat"),
    ),
    create_node(
        "model", "marts/report", ["model.sales"], config={"persist_docs": {"relation": True}}
    ),
    create_node("model", "extra", package="kit"),
    *map(create_model_version, (1, 2, 10)),
    create_generic_test("filled", "not_null", ["model.stg"], severity="WARN"),
    create_generic_test("linked", "relationships", ["model.sales", "model.stg"]),
    create_node("test", "sane", ["model.report"]),
    create_node("unit_test", "adds", ["model.report"], properties={"expect": {"rows": [{"a": 1}]}}),
    create_node("exposure", "board", ["model.report"], properties={"type": "dashboard"}),
]
MACROS = [Macro("shop", "cents", "a", "m.sql", 1), Macro("dbt", "concat", "built_in", "m.sql", 1)]


def create_plan(nodes=NODES, selectors=None, macros=MACROS):
    packages = {"shop": Package("shop", ".", {}), "kit": Package("kit", "dbt_packages/kit", {})}
    nodes_by_id = {node.unique_id: node for node in nodes}
    parents = {node.unique_id: node.depends_on for node in nodes}
    macros_by_id = {macro.unique_id: macro for macro in macros}
    return Plan(
        packages, {}, nodes_by_id, [], macros_by_id, {}, selectors or {}, parents, {}, {}, ()
    )


def select_names(text, exclude="", plan=None, warn=lambda message: None, **options):
    options.setdefault("indirect_selection", "empty")
    request = BuildRequest(select=(text,), exclude=(exclude,), **options)
    selected_ids = evaluate_selectors(plan or create_plan(), request, warn)
    return " ".join(sorted(key.partition(".")[2] for key in selected_ids))


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in [*(node.path for node in NODES), "models/marts.yml", "old/x", "target/x"]:
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    return tmp_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sales", "sales"),
        ("bank", ""),
        ("marts", "report sales"),
        ("shop.marts.*", "report sales"),
        ("s[at]*", "sales sane stg"),
        ("kit.extra rates", "extra rates"),
        ("marts,+sales", "sales"),
        ("+sales", "bank rates sales stg"),
        ("1+sales", "rates sales stg"),
        ("0+sales", "sales"),
        ("sales+1", "linked report sales"),
        ("@rates", "adds bank board linked rates report sales sane stg"),
        ("dim", "dim_v1 dim_v10 dim_v2"),
        ("dim.v1 dim_v2", "dim_v1 dim_v2"),
        ("version:latest", "dim_v2"),
        ("version:old", "dim_v1"),
        ("version:prerelease", "dim_v10"),
        ("tag:da*", "stg"),
        ("./models/marts/", "report sales"),
        ("path:models/marts.yml", "sales"),
        ("path:dbt_packages/kit", "extra"),
        ("stg.sql file:rates", "rates stg"),
        ("package:kit", "extra"),
        ("package:this,resource_type:seed", "rates"),
        ("source:raw", "bank"),
        ("source:shop.raw.b*+1", "bank stg"),
        ("1+exposure:board", "board report"),
        ("unit_test:shop.adds", "adds"),
        ("group:money,access:public", "sales"),
        ("config.materialized:table,config.meta.pii:true", "sales"),
        ("config.tags:daily config.severity:warn", "filled stg"),
        ("test_type:data", "filled linked sane"),
        ("test_type:singular test_type:unit", "adds sane"),
        ("test_name:not_null", "filled"),
    ],
)
def test_methods_and_operators_select_expected_nodes(text, expected):
    assert select_names(text) == expected


@pytest.mark.parametrize(
    ("mode", "text", "exclude", "expected"),
    [
        ("eager", "stg", "", "filled linked stg"),
        ("eager", "stg", "sales", "filled stg"),
        ("eager", "report,test_type:unit", "", "adds"),
        ("cautious", "stg", "", "filled stg"),
        ("cautious", "stg sales", "", "filled linked sales stg"),
        ("buildable", "stg", "", "filled stg"),
        ("buildable", "sales", "", "linked sales"),
    ],
)
def test_indirect_selection_adds_tests(mode, text, exclude, expected):
    assert select_names(text, exclude, indirect_selection=mode) == expected


def test_only_selectors_without_matches_cause_warnings():
    warnings = []
    assert select_names("stg sale", "tag:x", warn=warnings.append) == "stg"
    assert warnings == [f"the selector '{w}' matches no enabled node" for w in ("sale", "tag:x")]


def test_selection_handles_10000_nodes_and_names():
    chain = [create_node("model", f"m{n}", [f"model.m{n - 1}"] if n else []) for n in range(10_000)]
    for text in ("@m5000", " ".join(f"shop.{node.name}" for node in chain)):
        assert len(select_names(text, plan=create_plan(chain)).split()) == 10_000


@pytest.mark.parametrize(
    ("definition", "expected"),
    [
        ("1+report", "report sales"),
        ({"tag": "daily"}, "stg"),
        (
            {"method": "fqn", "value": "sales", "parents": True, "parents_depth": 1},
            "rates sales stg",
        ),
        ({"method": "fqn", "value": "stg", "indirect_selection": "cautious"}, "filled stg"),
        ({"method": "fqn", "value": "marts", "exclude": ["report"]}, "sales"),
        ({"method": "config.meta.pii", "value": True}, "sales"),
        ({"union": ["marts", "stg", {"exclude": ["sales"]}]}, "report stg"),
        ({"intersection": ["marts", {"method": "selector", "value": "other"}]}, "sales"),
    ],
)
def test_yaml_definition_selects_expected_nodes(definition, expected):
    selectors = {"main": {"definition": definition}, "other": {"definition": "+sales"}}
    assert select_names("", plan=create_plan(selectors=selectors), selector="main") == expected


def test_default_selector_applies_only_without_arguments():
    plan = create_plan(selectors={"main": {"definition": "stg", "default": True}})
    assert select_names("", plan=plan) == "stg"
    assert select_names("rates", plan=plan) == "rates"
    assert select_names("", "package:shop", plan=plan) == "extra"
    assert len(select_names("").split()) == len(NODES)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("tags:daily", {}, "unknown selector method 'tags'\nhint: the closest name is 'tag'"),
        ("@stg+", {}, "both @ and a trailing"),
        ("source:a.b.c.d", {}, "too many parts"),
        ("test_type:invalid", {}, "unknown test type 'invalid'"),
        ("stg", {"indirect_selection": "invalid"}, "unknown indirect selection 'invalid'"),
        ("state:new", {}, "requires the artifacts of a previous run"),
        ("state:invalid", {"state": "old"}, "unknown state 'invalid'"),
        ("state:new", {"state": "old"}, "old/manifest.json: cannot be read"),
        ("", {"selector": "absent"}, "no selector named 'absent'"),
        ("", {"selector": "loop"}, "'loop' refers to itself"),
        ("", {"selector": "invalid"}, "'invalid' requires a list under `union`"),
    ],
)
def test_invalid_selector_is_rejected(text, options, message):
    selectors = {
        "loop": {"definition": {"selector": "loop"}},
        "invalid": {"definition": {"union": 1}},
    }
    with pytest.raises(MkgenError, match=message):
        select_names(text, plan=create_plan(selectors=selectors), **options)


def write_manifest(project_directory, nodes=NODES):
    entries = {
        node.unique_id: node.properties
        | node.relation._asdict()
        | {"fqn": node.fqn, "raw_code": node.code, "checksum": {"checksum": node.checksum}}
        | {
            "config": node.config,
            "unrendered_config": node.config,
            "access": node.config.get("access"),
        }
        | {"depends_on": {"nodes": node.depends_on}}
        for node in nodes
    }
    macros = {"macro.shop.cents": {"macro_sql": "a"}, "macro.dbt.concat": {"macro_sql": "upstream"}}
    (project_directory / "old/manifest.json").write_text(
        json.dumps({"nodes": entries, "macros": macros})
    )


def replace_node(unique_id, **fields):
    return [node._replace(**fields) if node.unique_id == unique_id else node for node in NODES]


ASPECTS = ("body", "configs", "relation", "persisted_descriptions", "macros", "contract")
EXTRA_COLUMN_PROPERTIES = {"columns": {"id": {"data_type": "int"}, "day": {"data_type": "date"}}}


@pytest.mark.parametrize(
    ("nodes", "modified", "aspect"),
    [
        (replace_node("model.stg", code="select 2"), "stg", "body"),
        (replace_node("seed.rates", checksum="def"), "rates", "body"),
        (replace_node("model.stg", unrendered_config={"materialized": "table"}), "stg", "configs"),
        (replace_node("test.filled", unrendered_config={"severity": "error"}), "filled", "configs"),
        (replace_node("model.stg", unrendered_config={"alias": "x"}), "stg", "relation"),
        (replace_node("source.bank", relation=RelationName("d", "raw", "x")), "bank", "relation"),
        (replace_node("model.report", properties={"description": "x"}), "report", ASPECTS[3]),
        (replace_node("model.sales", properties=EXTRA_COLUMN_PROPERTIES), "sales", "contract"),
        (replace_node("model.stg", fqn=("shop", "stg")), "stg", None),
        (replace_node("unit_test.adds", properties={"expect": {"rows": [{"a": 2}]}}), "adds", None),
        (replace_node("exposure.board", properties={"type": "ml"}), "board", None),
        (replace_node("model.stg", properties={"description": "x"}), "", None),
        (replace_node("model.stg", unrendered_config={"tags": ["x"]}), "", None),
    ],
)
def test_state_modified_detects_each_aspect(project_directory, nodes, modified, aspect):
    write_manifest(project_directory)
    options = {"plan": create_plan(nodes), "state": "old"}
    assert select_names("state:modified", **options) == modified
    assert select_names("", "state:unmodified", **options) == modified
    for name in ASPECTS:
        assert select_names(f"state:modified.{name}", **options) == (
            modified if name == aspect else ""
        )


def test_rendered_config_in_old_manifest_is_not_a_modification(project_directory):
    write_manifest(project_directory, replace_node("model.stg", config={"days": 7}))
    for days, expected in ((7, ""), (8, "stg")):
        nodes = replace_node(
            "model.stg", config={"days": days}, unrendered_config={"days": "{{ var('n') }}"}
        )
        assert select_names("state:modified", plan=create_plan(nodes), state="old") == expected


def test_state_selects_new_nodes_and_callers_of_changed_macros(project_directory):
    write_manifest(project_directory, [node for node in NODES if node.name != "extra"])
    options = {"plan": create_plan(macros=[MACROS[0]._replace(code="b")]), "state": "old"}
    assert (
        select_names("state:new", **options) == select_names("", "state:old", **options) == "extra"
    )
    assert select_names("state:modified.macros", **options) == "sales"
    assert select_names("state:modified", **options) == "extra sales"


def test_breaking_contract_change_warns_or_fails_if_versioned(project_directory):
    warnings = []
    write_manifest(
        project_directory, replace_node("model.sales", properties=EXTRA_COLUMN_PROPERTIES)
    )
    select_names("state:modified", state="old", warn=warnings.append)
    assert warnings == ["model.sales breaks its contract: the column day was removed"]
    assert warnings[0].events == {"UnversionedBreakingChange"}

    write_manifest(
        project_directory,
        replace_node("model.sales", properties=EXTRA_COLUMN_PROPERTIES | {"version": 1}),
    )
    with pytest.raises(MkgenError, match="breaks its contract"):
        select_names("state:modified", state="old")


def test_result_and_source_status_read_previous_artifacts(project_directory):
    def write_results(path, **result):
        (project_directory / path).write_text(json.dumps({"results": [result]}))

    write_results("old/run_results.json", unique_id="model.stg", status="error")
    assert select_names("result:error result:fail", state="old") == "stg"

    write_results("old/sources.json", unique_id="source.bank", max_loaded_at="2024-01-01T12:00:00Z")
    for hour, expected in (("13", ""), ("14", "bank")):
        timestamp = f"2024-01-01T{hour}:00:00+01:00"
        write_results("target/sources.json", unique_id="source.bank", max_loaded_at=timestamp)
        assert select_names("source_status:fresher", state="old") == expected

    write_results("old/run_results.json", nothing=1)
    with pytest.raises(MkgenError, match="not in dbt's format"):
        select_names("result:error", state="old")
