"""The generated Makefile and justfile: make's flags, settings and user-defined rules."""

import json
import os
import pty

import pytest
from support.project import PROJECT, build_environment

from mkgen.cli.options.make_environment import read_flags

# Each of two models polls until the other has started, so they finish only if run concurrently.
BARRIER_MODEL = """
    import os, time

    def model(dbt, session):
        open("{marker}", "w").close()
        deadline = time.time() + 60
        while not os.path.exists("{peer_marker}"):
            assert time.time() < deadline
            time.sleep(0.01)
        return dbt.ref("start")
"""


@pytest.fixture
def project(shop):
    shop.write_files({"seeds/sales.csv": "n\n1\n"})
    shop.write_model("orders", "from {{ ref('sales') }}")
    shop.write_model("revenue", "select sum(n) as n from {{ ref('orders') }}", materialized="view")
    return shop


@pytest.mark.parametrize(
    "command", ["mkgen > Makefile && make -j2", "mkgen --format just > justfile && just"]
)
def test_nodes_run_concurrently(shop, command):
    shop.write_model("start", "select 1 as n")
    for name, peer_name in ("ab", "ba"):
        code = BARRIER_MODEL.format(marker=f"{name}.started", peer_marker=f"{peer_name}.started")
        shop.write_files({f"models/{name}.py": code})
    assert shop.run_command(command).built_nodes == {"start", "a", "b"}


def test_node_count_may_exceed_the_file_descriptor_limit(shop):
    for number in range(150):
        shop.write_model(f"m{number}", "select 1 as n", materialized="view")
    shop.run_command("mkgen > Makefile")
    assert len(shop.run_command("ulimit -n 128; make -j").built_nodes) == 150


def test_build_uses_the_rules_of_the_generated_makefile(project):
    project.run_make()
    assert not (project.root / "target/mkgen/targets/dev/Makefile").exists()
    makefile = (project.root / "Makefile").read_text()
    assert "$M/model.shop.orders: models/orders.sql \\\n  $M/seed.shop.sales\n" in makefile


def test_makefile_of_an_invalid_project_works_once_the_project_is_fixed(shop):
    shop.write_model("orders", "from {{ ref('sales') }}")
    assert "no model is named 'sales'" in shop.run_command("mkgen > Makefile", ok=False).output
    shop.write_files({"seeds/sales.csv": "n\n1\n"})
    assert shop.run_make().built_nodes == {"sales", "orders"}


def test_misspelled_goal_suggests_the_closest_name(project):
    assert "the closest name is 'orders'" in project.run_make("ordres", ok=False).output


def test_touch_flag_marks_no_node_as_up_to_date(project):
    project.run_make("-t")
    assert project.run_make().built_nodes == {"sales", "orders", "revenue"}


@pytest.mark.parametrize("name", ["a$b", "a#b", "a%b", "a:b", "it's", 'a"b', "año", "a;b", "a`id`"])
def test_special_characters_in_node_names_are_escaped(shop, name):
    shop.write_files({f"models/odd {name}/{name}.sql": "select 1 as n"})
    shop.write_model("child", f"from {{{{ ref({name!r}) }}}}")
    assert shop.run_make('"$NAME"', env={"NAME": name}).built_nodes == {name}
    assert shop.run_command("mkgen --format just > justfile && just").built_nodes == {"child"}


def test_user_rule_with_two_models_causes_one_run_and_may_open_the_database(project):
    hook = "on-run-start: ['create table if not exists runs (n int)', 'insert into runs select 1']"
    rule = b"out.txt: orders revenue\n\tmkgen show revenue --output csv >> $@\n"
    project.write_files({"dbt_project.yml": PROJECT + hook, "local.mk": rule})
    project.run_make("-j8 out.txt")
    assert project.query_rows("select count(*) from runs") == [(1,)]
    project.run_make("-j8 out.txt")
    assert (project.root / "out.txt").read_text() == "n\n1\n"
    project.run_make("out.txt TARGET=prod")
    project.run_make("out.txt")
    assert (project.root / "out.txt").read_text() == "n\n1\n" * 3


def test_user_rule_may_depend_on_a_model_added_after_generation(project):
    project.run_make()
    project.write_model("tax", "from {{ ref('revenue') }}")
    project.write_files({"local.mk": b"out.txt: tax\n\techo made >> $@\n"})
    for _ in range(2):
        project.run_make("out.txt")
    assert (project.root / "out.txt").read_text() == "made\n"


def test_user_rule_without_models_builds_none_and_may_precede_the_build(project):
    project.write_files(
        {"local.mk": b"fetch:\n\tprintf 'n\\n5\\n' > seeds/sales.csv\nall: fetch\n"}
    )
    assert project.run_make("fetch").built_nodes == set()
    project.write_files({"seeds/sales.csv": "n\n1\n"})
    project.run_make()
    assert project.query_rows("from revenue") == [(5,)]


def test_user_makefile_can_include_the_generated_makefile(project):
    project.write_files({"Makefile": b"include dbt.mk\nhello: orders\n\t@echo hello\n"})
    run = project.run_command("mkgen -o dbt.mk && make hello")
    assert run.built_nodes == {"sales", "orders"} and "hello" in run.output


def test_question_mode_with_a_named_goal(project):
    project.run_make("orders")
    assert project.run_make("-q orders").output == ""
    assert project.run_make("-q revenue", ok=False).exit_code == 1


def test_vars_are_never_expanded_by_make(shop):
    shop.write_model("echo", "select '{{ var(\"text\") }}' as text")
    shop.write_files({"local.mk": ""})
    shop.run_make("""VARS='{text: "$(shell touch ran) $$"}'""")
    assert shop.query_rows("from echo") == [("$(shell touch ran) $$",)]
    assert not (shop.root / "ran").exists()


def test_just_applies_settings_and_stops_at_the_first_failure(project):
    project.run_command("mkgen --format just > justfile && just TARGET=prod orders")
    assert project.query_rows("from orders", "prod.duckdb") == [(1,)]
    project.write_model("orders", "select nope from {{ ref('sales') }}")
    project.write_model("both", "from {{ ref('orders') }}, {{ ref('revenue') }}")
    assert project.run_command("just", ok=False).output.count("ERROR") == 1


def test_default_database_path_is_reported_without_a_profile(project):
    project.write_files({"profiles.yml": None})
    assert "the database is shop.duckdb" in project.run_make(env={"HOME": str(project.root)}).output
    assert project.query_rows("from revenue") == [(1,)]


def test_progress_escape_codes_are_written_only_to_a_terminal(project):
    assert "\x1b" not in project.run_make().output
    child_pid, terminal = pty.fork()
    if child_pid == 0:
        os.chdir(project.root)
        os.execvpe("make", ["make", "-B"], build_environment({"TERM": "xterm"}))
    output = b""
    while b"3 built" not in output:
        output += os.read(terminal, 4096)
    assert os.waitpid(child_pid, 0)[1] == 0 and b"[1/3] orders" in output


def test_makefile_path_may_contain_a_space(project):
    assert project.run_command("mkgen -o 'my dbt.mk' && make -f 'my dbt.mk' sales").built_nodes == {
        "sales"
    }
    project.write_files({"local.mk": b"out: orders ; touch $@\n"})
    assert project.run_command("make -f 'my dbt.mk' out").built_nodes == {"orders"}


def test_user_rule_overrides_the_report_goal_and_supports_question_mode(project):
    project.write_files({"local.mk": b"report: orders ; echo mine > $@\n"})
    assert "warning" not in project.run_make("report").output
    assert (project.root / "report").read_text() == "mine\n"
    project.run_make("-q report")


def test_user_rule_on_a_volatile_view_always_runs(shop):
    shop.write_model("clock", "select now() as t", materialized="view")
    shop.write_files({"local.mk": b"out: clock ; echo ran >> $@\n"})
    for _ in range(2):
        shop.run_make("out")
    assert (shop.root / "out").read_text() == "ran\nran\n"


def test_make_3_81_assignments_are_not_parsed_as_options(monkeypatch):
    monkeypatch.setenv("MAKEFLAGS", r"SELECT=a\ items")
    assert read_flags() == ("", "", r"SELECT=a\ items")


def test_user_rule_on_a_model_named_like_a_directory_runs_once_per_change(shop):
    shop.write_files({"local.mk": b"out: exports\n\t+echo ran >> $@\n", "exports/notes.txt": ""})
    for value in (1, 1, 2, 2):
        shop.write_model("exports", f"select {value} as n")
        shop.run_make("out")
    assert (shop.root / "out").read_text() == "ran\nran\n"


def test_parallel_make_starts_the_critical_path_first(shop):
    for number in range(12):
        shop.write_model(f"a_quick_{number}", "select 1 as n")
    shop.write_model("z_0", "select 1 as n")
    for number in range(1, 4):
        shop.write_model(f"z_{number}", f"from {{{{ ref('z_{number - 1}') }}}}")

    shop.run_make("-j2")

    results = json.loads((shop.root / "target/run_results.json").read_text())["results"]
    results.sort(key=lambda result: result["timing"][-1]["started_at"])
    assert "model.shop.z_0" in [result["unique_id"] for result in results[:4]]
