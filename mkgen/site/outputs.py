"""The paths of the site and the report, relative to the project's `target-path`."""

import glob

from mkgen.artifacts.compiled_files import is_regular_file_in

SITE_PATH = "docs/index.html"
REPORT_PATH = "report.html"
REPORT_ROWS_DIRECTORY = "report_rows"  # has one CSV file per test with failing rows
PAGE_SIGNATURE = b'<meta name="generator" content="mkgen">'  # see templates/site/base.html


def find_report_rows(target_path: str) -> set[str]:
    """Return the paths of the CSV files that are named after a test's unique ID."""
    directory = glob.escape(f"{target_path}/{REPORT_ROWS_DIRECTORY}")
    paths = glob.glob(f"{directory}/test.*.*.csv") + glob.glob(f"{directory}/unit_test.*.*.csv")
    return {path for path in paths if is_regular_file_in(path, target_path)}
