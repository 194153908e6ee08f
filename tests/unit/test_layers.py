"""The import graph follows the layers in docs/design.md. Lazy imports count too."""

import ast
import graphlib

from support.project import REPOSITORY

# A package may import only from the lines above its own.
LAYERS = """
    util
    errors
    model
    cache
    sql
    graph seeds
    engines
    render
    project
    packages planning
    state
    database
    artifacts context
    staleness
    refresh
    materializations
    testing
    build
    make
    runner
    query
    maintenance site
    cli
    __main__
"""
LAYER_INDEXES = {name: i for i, line in enumerate(LAYERS.splitlines()) for name in line.split()}
SYNTAX_TREES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): (
        ast.parse(path.read_bytes())
    )
    for path in REPOSITORY.glob("mkgen/**/*.py")
    if path != REPOSITORY / "mkgen/__init__.py"
}


def list_imported_modules(tree):
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports must be absolute"
            members = (f"{node.module}.{alias.name}" for alias in node.names)
            names.update(name if name in SYNTAX_TREES else node.module for name in members)
    return names & SYNTAX_TREES.keys()


IMPORTS = {name: list_imported_modules(tree) for name, tree in SYNTAX_TREES.items()}


def test_package_imports_only_from_lower_layers():
    upward_imports = [
        f"{importer} imports {imported}"
        for importer, imported_modules in IMPORTS.items()
        for imported in imported_modules
        if (source := importer.split(".")[1]) != (target := imported.split(".")[1])
        if LAYER_INDEXES[target] >= LAYER_INDEXES[source]
    ]
    assert upward_imports == []


def test_import_graph_has_no_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(SYNTAX_TREES)


def test_build_path_never_compares_the_materialization_name():
    packages = ("state", "database", "context", "staleness", "testing", "build", "runner", "query")
    comparisons = [
        f"{name}:{node.lineno}"
        for name, tree in SYNTAX_TREES.items()
        if name.split(".")[1] in packages
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith(".materialized")
    ]
    assert comparisons == []
