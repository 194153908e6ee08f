"""make, just, user-defined rules and `retry` all use the requested target."""

import shutil

import pytest
from support.project import PROJECT, REPOSITORY, TempProject

SHOW_COMMAND = "mkgen show m --output csv"
QUERY = "select '{{ target.name }}' as name, '{{ var(\"text\", \"none\") }}' as text"
PROD_SETTINGS = "TARGET=prod VARS='{text: given}'"
BUILD_FILES = {"make": ("Makefile", "local.mk"), "just": ("justfile", "local.just")}


def write_build_file(project, tool, version="current"):
    name = BUILD_FILES[tool][0]
    if version == "current":
        project.run_command(f"mkgen --format {tool} -o {name}")
    else:
        shutil.copy(next(REPOSITORY.glob(f"tests/*/**/{name}")), project.root / name)


def run_rule(project, tool, recipe, settings=PROD_SETTINGS, ok=True):
    """Run `recipe` in a rule that depends on the model `m`, and return its standard output."""
    dependency = "m" if tool == "make" else '(build "m")'
    project.write_files(
        {BUILD_FILES[tool][1]: f"rule: {dependency}\n\t({recipe}) > out.csv\n".encode()}
    )
    project.run_command(f"{tool} {settings} rule", ok=ok)
    return (project.root / "out.csv").read_text().split()[1:]


@pytest.fixture
def project(shop):
    shop.write_model("m", QUERY)
    return shop


@pytest.mark.parametrize("version", ["current", "released"])
@pytest.mark.parametrize("tool", BUILD_FILES)
class TestUserRule:
    @pytest.fixture(autouse=True)
    def build_file(self, project, tool, version):
        write_build_file(project, tool, version)

    def test_inherits_target_and_vars(self, project, tool):
        recipe = "cd models && mkgen show --select m --output csv"
        assert run_rule(project, tool, recipe) == ["prod,given"]

    def test_explicit_options_take_precedence(self, project, tool):
        recipe = "mkgen show --select m --output csv --target dev --vars '{text: own}'"
        assert run_rule(project, tool, recipe) == ["dev,own"]

    @pytest.mark.parametrize(
        "recipe", [f"cd other && {SHOW_COMMAND}", f"{SHOW_COMMAND} --project-dir other"]
    )
    def test_copy_of_the_project_does_not_inherit(self, project, tool, version, recipe):
        other = TempProject(project.root / "other")
        other.write_model("m", QUERY)
        write_build_file(other, tool, version)
        other.run_command("mkgen build")
        assert run_rule(project, tool, recipe) == ["dev,none"]


def test_script_in_a_user_rule_reads_the_target_of_make(project):
    script = "import mkgen; print('name', *mkgen.read('m', into='columns')['name'])"
    project.write_files({"report.py": script})
    write_build_file(project, "make")
    assert run_rule(project, "make", "python report.py") == ["prod"]


@pytest.mark.parametrize(("outer", "inner"), [("just", "just"), ("just", "make"), ("make", "just")])
def test_nested_tool_inherits_target_and_vars(project, outer, inner):
    project.write_model("nested", QUERY)
    for tool in BUILD_FILES:
        write_build_file(project, tool)
    run_rule(project, outer, f"{inner} nested")
    assert project.query_rows("from nested", "prod.duckdb") == [("prod", "given")]
    assert not (project.root / "shop.duckdb").exists()


@pytest.mark.parametrize("version", ["current", "released"])
def test_output_of_a_failed_rule_is_deleted(project, version):
    write_build_file(project, "make", version)
    project.write_files({"local.mk": b"out.txt: m\n\techo partial > $@; false\n"})
    project.run_make("out.txt", ok=False)
    assert not (project.root / "out.txt").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("target=prod", "TARGET"),
        ("m Target:=prod", "TARGET"),
        ("-e target=prod", "TARGET"),
        ("TAGRET=prod", "TARGET"),
        ("TARGT=prod", "TARGET"),
        ("docs target=prod", "TARGET"),
        ("VAR='{a: 1}'", "VARS"),
        ("m full-refresh=1", "FULL_REFRESH"),
        ("PROFILE=other", "DBT_PROFILE"),
        ("dbt_target=prod", "DBT_TARGET"),
    ],
)
def test_misspelled_setting_is_rejected(project, arguments, expected):
    assert f"write {expected}=" in project.run_make(arguments, ok=False).output
    assert not list(project.root.glob("*.duckdb"))


def test_released_makefile_rejects_a_misspelled_setting(project):
    write_build_file(project, "make", "released")
    assert "write TARGET=" in project.run_make("target=prod", ok=False).output
    project.run_make("VARS='{text: a target=b}'")


def test_other_variables_are_allowed(project):
    project.write_files({"local.mk": b"out: m ; echo $(target) > $@\n"})
    project.run_make("out target=mine TARGET_DIR=x VARS='{text: a target=b}'")
    assert (project.root / "out").read_text() == "mine\n"


@pytest.mark.parametrize("assignment", ["TARGET = prod", "deploy: TARGET = prod"])
def test_target_set_in_a_makefile_is_rejected(project, assignment):
    project.write_files({"local.mk": f"{assignment}\ndeploy: all\n"})
    assert "$(MAKE) TARGET=prod" in project.run_make("deploy", ok=False).output
    assert not list(project.root.glob("*.duckdb"))


def test_unrelated_target_variable_in_a_makefile_is_allowed(project):
    project.write_files({"local.mk": "TARGET = my_program\n"})
    assert project.run_make().built_nodes == {"m"}


def test_profile_target_in_the_environment_is_reported(project):
    assert "TARGET=prod in the environment" in project.run_make(env={"TARGET": "prod"}).output


def test_just_builds_nothing_for_the_name_of_a_recipe(project):
    project.write_model("clean", "select 1 as id")
    write_build_file(project, "just")
    assert "write model.clean" in project.run_command("just build clean", ok=False).output
    assert project.run_command("just build model.clean").built_nodes == {"clean"}


def test_forwarded_goal_ignores_the_project_dir_variable(project):
    other = TempProject(project.root / "other")
    project.run_make()
    project.run_make("report", env={"DBT_PROJECT_DIR": "other"})
    assert not (other.root / "target").exists()


def test_make_applies_warn_error_from_the_environment_and_the_project(project):
    project.write_files({"tests/warns.sql": "{{ config(severity='warn') }} from {{ ref('m') }}"})
    project.run_make()
    project.run_make(env={"DBT_WARN_ERROR": "true"}, ok=False)
    project.run_make()
    project.write_files({"dbt_project.yml": PROJECT + "flags: {warn_error: true}"})
    project.run_make(ok=False)


def test_make_applies_the_empty_variable(project):
    project.write_model("child", "from {{ ref('m') }}")
    project.run_make("TARGET=prod", env={"DBT_EMPTY": "1"})
    assert project.query_rows("from child", "prod.duckdb") == []


def test_make_rejects_the_full_refresh_variable(project):
    assert "DBT_FULL_REFRESH" in project.run_make(env={"DBT_FULL_REFRESH": "1"}, ok=False).output


@pytest.mark.parametrize("command", ["mkgen build", "mkgen > Makefile; make"])
def test_retry_uses_the_target_that_came_from_the_environment(project, command):
    project.write_model("m", "select missing_column")
    project.run_command(command, env={"DBT_TARGET": "prod"}, ok=False)
    project.write_model("m", QUERY)
    assert "in the target 'prod'" in project.run_command("mkgen retry").output
    assert not (project.root / "shop.duckdb").exists()


@pytest.mark.parametrize("command", ["DBT_TARGET=prod mkgen retry", "make again TARGET=prod"])
def test_retry_does_not_move_to_another_target(project, command):
    project.write_files({"local.mk": b"again: ; mkgen retry\n"})
    project.write_model("m", "select missing_column")
    project.run_make(ok=False)
    project.write_model("m", QUERY)
    assert "the last run used the default target" in project.run_command(command, ok=False).output
    assert not (project.root / "prod.duckdb").exists()
