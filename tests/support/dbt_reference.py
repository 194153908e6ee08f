"""dbt 1.12 as a reference: its executable, and the schemas of its artifacts."""

import json
import os
import shutil

import pytest

DBT = os.environ.get("MKGEN_TEST_DBT") or shutil.which("dbt")
needs_dbt = pytest.mark.skipif(not DBT, reason="dbt is not installed")
PRINT_SCHEMAS = """
import json
from dbt.artifacts.schemas import catalog, freshness, manifest, run
classes = {
    "manifest": manifest.WritableManifest,
    "run_results": run.RunResultsArtifact,
    "catalog": catalog.CatalogArtifact,
    "sources": freshness.FreshnessExecutionResultArtifact,
}
print(json.dumps({name: artifact.json_schema() for name, artifact in classes.items()}))
"""


def read_artifact(shop, name):
    return json.loads((shop.root / f"target/{name}.json").read_text())
