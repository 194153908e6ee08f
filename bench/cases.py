"""The benchmark cases, each with its peers and the maximum ratio of mkgen's time to theirs."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench import projects, refresh_projects

TargetRatios = dict[str, float | None]

QUICK_CASES = ("cold-200", "noop-200", "leaf-200")


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    write_project: Callable[[Path], object]
    # By peer. None means that the peer is timed for comparison only.
    target_ratios: TargetRatios
    # A key of `Tool.commands`.
    action: str = "cold"
    # Called before each run with the project directory and the run number, which starts at 1.
    edit_project: Callable[[Path, int], None] | None = None

    @property
    def is_cold(self) -> bool:
        """Whether each run starts from a fresh copy, rather than from a built project."""
        return self.action in ("cold", "just")


def list_cases(generator: Path, is_tiny: bool) -> list[Case]:
    """With `is_tiny`, projects have about ten models and rows, for a smoke test."""

    def scale_size(full_size: int) -> int:
        return 8 + full_size.bit_length() // 4 if is_tiny else full_size

    def create_layered_writer(
        model_count: int,
        input_format: str = "parquet",
        row_count: int = 2000,
        has_text_keys: bool = False,
    ) -> Callable[[Path], None]:
        sizes = {"model_count": scale_size(model_count), "row_count": scale_size(row_count)}
        return partial(
            projects.write_layered_project,
            generator=generator,
            input_format=input_format,
            has_text_keys=has_text_keys,
            **sizes,
        )

    return [
        *_list_cold_cases(create_layered_writer),
        *_list_rebuild_cases(create_layered_writer),
        *_list_workload_cases(scale_size),
        *_list_command_cases(create_layered_writer),
        *_list_daily_cases(generator.with_name("daily_project.py"), scale_size),
        *_list_order_cases(scale_size),
    ]


def _list_cold_cases(create_layered_writer: Callable) -> list[Case]:
    definitions = [
        (
            "cold-200",
            "200 models",
            create_layered_writer(200),
            {"dbt2": 0.5, "dbt1": 1 / 8, "floor": None},
        ),
        (
            "cold-2000",
            "2,000 models",
            create_layered_writer(2000),
            {"dbt2": 0.5, "dbt1": 1, "floor": None},
        ),
        ("cold-10000", "10,000 models", create_layered_writer(10_000), {"floor": None}),
        (
            "csv-200",
            "200 models on CSV files",
            create_layered_writer(200, "csv"),
            {"dbt2": 0.5, "dbt1": 1, "floor": None},
        ),
        (
            "seeds-200",
            "200 models on seeds",
            create_layered_writer(200, "seeds"),
            {"dbt2": None, "dbt1": 1, "sqlmesh": None, "floor": None},
        ),
        (
            "large-rows",
            "40 models of 2,000,000 rows",
            create_layered_writer(40, row_count=2_000_000),
            {"floor": 1.15, "dbt2": None, "dbt1": 1},
        ),
        (
            "large-text",
            "40 models of 2,000,000 rows with text keys",
            create_layered_writer(40, row_count=2_000_000, has_text_keys=True),
            {"floor": 1.15},
        ),
    ]
    return [Case(name, f"{title}, cold", *rest) for name, title, *rest in definitions]


def _list_rebuild_cases(create_layered_writer: Callable) -> list[Case]:
    def create_noop_case(
        name: str, title: str, write_project: Callable, target_ratios: TargetRatios
    ) -> Case:
        return Case(name, f"{title}, nothing changed", write_project, target_ratios, "build")

    def create_leaf_case(
        name: str, title: str, write_project: Callable, target_ratios: TargetRatios
    ) -> Case:
        return Case(
            name,
            f"{title}, one leaf edited",
            write_project,
            target_ratios,
            "leaf",
            projects.edit_leaf,
        )

    seed_case = ("200 models on seeds", create_layered_writer(200, "seeds"), {"sqlmesh": None})
    return [
        create_noop_case(
            "noop-200", "200 models", create_layered_writer(200), {"dbt2": 0.02, "dbt1": 1 / 200}
        ),
        create_noop_case("noop-2000", "2,000 models", create_layered_writer(2000), {"dbt2": 0.02}),
        create_noop_case("noop-seeds", *seed_case),
        create_leaf_case(
            "leaf-200", "200 models", create_layered_writer(200), {"dbt2": 1, "dbt1": 1}
        ),
        create_leaf_case("leaf-2000", "2,000 models", create_layered_writer(2000), {"dbt2": 0.2}),
        create_leaf_case("leaf-seeds", *seed_case),
    ]


def _list_workload_cases(scale_size: Callable[[int], int]) -> list[Case]:
    dbt_ratios: TargetRatios = {"dbt2": None, "dbt1": 1}
    floor_ratios = dbt_ratios | {"floor": None}

    def create_cold_case(
        name: str, title: str, write_workload: Callable, count: int, target_ratios: TargetRatios
    ) -> Case:
        return Case(
            name,
            f"{title}, cold",
            lambda root: write_workload(root, scale_size(count)),
            target_ratios,
        )

    def create_append_case(name: str, row_count: int) -> Case:
        title = f"Append {projects.BATCH_ROWS:,} rows to {row_count:,}, with a child"
        write_project = partial(projects.write_incremental_project, row_count=scale_size(row_count))
        return Case(name, title, write_project, floor_ratios, "build", projects.append_batch)

    def create_snapshot_case(name: str, row_count: int) -> Case:
        write_project = partial(projects.write_snapshot_project, row_count=scale_size(row_count))
        edit_project = partial(projects.update_rows, row_count=scale_size(row_count))
        return Case(
            name,
            f"Snapshot of {row_count:,} rows, 1% changed",
            write_project,
            dbt_ratios,
            "build",
            edit_project,
        )

    return [
        create_cold_case(
            "chain", "A chain 500 deep", projects.write_chain_project, 500, floor_ratios
        ),
        create_cold_case(
            "fan-in", "A model with 500 parents", projects.write_fan_in_project, 500, floor_ratios
        ),
        create_cold_case(
            "macros", "100 macro-heavy models", projects.write_macro_project, 100, dbt_ratios
        ),
        create_cold_case(
            "seed",
            "A 1,000,000-row seed",
            projects.write_seed_project,
            1_000_000,
            dbt_ratios | {"floor": 2},
        ),
        create_append_case("append-small", 5_000_000),
        create_append_case("append-large", 50_000_000),
        create_snapshot_case("snapshot-small", 1000),
        create_snapshot_case("snapshot-large", 5_000_000),
    ]


def _list_command_cases(create_layered_writer: Callable) -> list[Case]:
    def create_command_case(name: str, title: str, edit_project: Callable | None = None) -> Case:
        return Case(
            name,
            f"200 models, {title}",
            create_layered_writer(200),
            {"dbt1": 1},
            name,
            edit_project,
        )

    def create_docs_case(model_count: int) -> Case:
        title = f"{model_count:,} models, `make docs` after an edit"
        return Case(
            f"docs-{model_count}",
            title,
            create_layered_writer(model_count),
            {"dbt1": 0.5},
            "docs",
            projects.edit_leaf,
        )

    return [
        create_command_case("just", "`just`, cold"),
        create_command_case(
            "why", "`why` after an edit (dbt: `ls -s state:modified+`)", projects.edit_leaf
        ),
        create_command_case("ls", "`ls`"),
        create_command_case("compile", "`compile`"),
        create_command_case("show", "`show` of one model"),
        create_docs_case(200),
        create_docs_case(2000),
    ]


def _list_daily_cases(generator: Path, scale_size: Callable[[int], int]) -> list[Case]:
    def create_writer(input_format: str, days: int = 200, rows: int = 50_000) -> Callable:
        sizes = {"days": scale_size(days), "rows": max(scale_size(rows), 40)}
        write_project = refresh_projects.write_daily_project
        return partial(write_project, generator=generator, input_format=input_format, **sizes)

    def create_step_case(
        name: str, title: str, writer: Callable, step: str, ratios: TargetRatios
    ) -> Case:
        edit_project = partial(refresh_projects.apply_daily_step, generator=generator, step=step)
        return Case(name, title, writer, ratios, "build", edit_project)

    def create_price_case(name: str, title: str, product_count: int, ratios: TargetRatios) -> Case:
        edit_project = partial(refresh_projects.change_prices, product_count=product_count)
        return Case(
            name, f"200 days, {title}", create_writer("parquet"), ratios, "build", edit_project
        )

    steps: dict[str, tuple[str, TargetRatios]] = {
        "add": ("a file added", {"dbt2": 0.1, "manual": 0.3}),
        "correct": ("a file corrected", {"dbt2": 0.1}),
        "remove": ("a file removed", {"dbt2": 0.1}),
    }
    cases = []
    for input_format, label in {"csv": "CSV", "parquet": "Parquet"}.items():
        name, title = f"daily-{input_format}", f"days of {label}"
        writer = create_writer(input_format)
        cases.append(
            Case(f"{name}-cold", f"200 {title}, cold", writer, {"dbt2": 1.05, "full": None})
        )
        for step, (text, ratios) in steps.items():
            cases.append(
                create_step_case(f"{name}-{step}", f"200 {title}, {text}", writer, step, ratios)
            )
        writer = create_writer(input_format, days=2000)
        cases.append(
            create_step_case(
                f"history-{input_format}", f"2,000 {title}, a file added", writer, "add", {}
            )
        )
    small_writer = create_writer("csv", days=10, rows=1000)
    return [
        *cases,
        create_step_case(
            "daily-small",
            "10 days of 1,000 rows, a file added",
            small_writer,
            "add",
            {"full": 1.03},
        ),
        create_price_case("daily-lookup", "one price changed", 1, {"full": None}),
        create_price_case("daily-most", "every price changed", 2000, {"full": 1.15}),
    ]


def _list_order_cases(scale_size: Callable[[int], int]) -> list[Case]:
    def create_case(
        name: str, title: str, keys: dict, batch_count: int, rows: int, is_table: bool = False
    ) -> Case:
        options = {"keys": keys, "batch_count": scale_size(batch_count), "rows": scale_size(rows)}
        write_project = partial(refresh_projects.write_orders_project, is_table=is_table, **options)
        add_batch = partial(refresh_projects.add_order_batch, is_table=is_table, **options)
        return Case(
            name, f"{title}, a batch added", write_project, {"full": None}, "build", add_batch
        )

    sequential, random = refresh_projects.SEQUENTIAL_KEYS, refresh_projects.RANDOM_KEYS
    return [
        create_case("orders-uuid", "10,000,000 orders with random UUIDs", random, 200, 50_000),
        create_case(
            "orders-table", "10,000,000 orders in a source table", sequential, 200, 50_000, True
        ),
        create_case("orders-files", "10,000 files of 1,000 orders", sequential, 10_000, 1000),
    ]


def create_project_case(directory: Path) -> Case:
    """Return a cold build of `directory`, which must contain its profile and its database."""
    build_outputs = shutil.ignore_patterns(
        ".git", "target", "logs", "Makefile", "*.duckdb", "*.duckdb.*"
    )

    def write_project(root: Path) -> None:
        shutil.copytree(directory, root, ignore=build_outputs)
        for path in (root, *root.rglob("*")):
            path.chmod(path.stat().st_mode | 0o200)

    name = directory.resolve().name
    return Case(
        f"project-{name}", f"The project {name}, cold", write_project, {"dbt2": None, "dbt1": 1}
    )
