"""`make watch` builds after each input change, and at no other time."""

import contextlib
import os
import queue
import re
import signal
import subprocess
import threading
from datetime import date

import pytest


class Watcher:
    def __init__(self, shop, env=None):
        self._root, self._probe_count = shop.root, 0
        shop.write_files({"macros/probe.sql": "-- 0"})
        shop.run_command("mkgen > Makefile", ok=None)
        self.process = shop.start_command("exec make watch", env)
        self._lines = queue.Queue()
        self.reader = threading.Thread(target=lambda: [*map(self._lines.put, self.process.stdout)])
        self.reader.start()

    def wait_for_build(self):
        """Return the output of the next build."""
        output = ""
        while "watching for changes" not in output:
            output += self._lines.get(timeout=60)
        assert "Traceback" not in output
        return output

    def assert_idle(self):
        """Assert that no build is pending: the next one must be caused only by a probe file."""
        self._probe_count += 1
        # Renaming is atomic, so the watcher cannot observe a partial write.
        (self._root / "probe.tmp").write_text(f"-- {self._probe_count}")
        (self._root / "probe.tmp").replace(self._root / "macros/probe.sql")
        assert re.search(r"^\S+ macros/probe.sql changed$", self.wait_for_build(), re.MULTILINE)


@pytest.fixture
def start_watcher(shop):
    watchers = []
    yield lambda **kwargs: watchers.append(Watcher(shop, **kwargs)) or watchers[-1]
    for watcher in watchers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(watcher.process.pid, signal.SIGKILL)
        watcher.process.wait()


def test_changes_trigger_builds_but_errors_and_volatile_models_do_not(shop, start_watcher):
    shop.write_files({"raw/1.csv": "n\n1\n"})
    shop.write_model("total", "select sum(n) as n, random() as noise from 'raw/*.csv'")
    watcher = start_watcher()
    watcher.wait_for_build()
    shop.write_files({"models/.total.sql.swp": "swap"})
    watcher.assert_idle()

    shop.write_files({"raw/2.csv": "n\n2\n"})
    watcher.wait_for_build()
    assert shop.query_rows("select n from total") == [(3,)]

    shop.write_model("more", "select * from {{ ref('nothing') }}")
    assert "no model is named 'nothing'" in watcher.wait_for_build()
    shop.write_model("more", "select * from unmanaged")
    assert "unmanaged does not exist" in watcher.wait_for_build()
    watcher.assert_idle()

    shop.query_rows("create table unmanaged as select 5 as n", write=True)
    watcher.wait_for_build()
    assert shop.query_rows("from more") == [(5,)]


def test_file_written_and_read_by_the_build_causes_no_build_loop(shop, start_watcher):
    shop.write_model(
        "noise", "select random() as n", materialized="external", location="noise.parquet"
    )
    shop.write_model("again", "-- {{ ref('noise') }}\nselect * from 'noise.parquet'")
    watcher = start_watcher()
    watcher.wait_for_build()
    watcher.assert_idle()

    shop.write_model(
        "noise", "select random() as n", post_hook="copy {{ this }} to 'noise.parquet'"
    )
    watcher.wait_for_build()
    watcher.wait_for_build()
    watcher.assert_idle()


def test_date_change_rebuilds_a_reader_of_current_date(shop, start_watcher):
    def set_clock(timestamp):
        (shop.root / "clock.tmp").write_text(f"@{timestamp}")
        (shop.root / "clock.tmp").replace(shop.root / "clock.txt")

    shop.write_model("today", "select current_date as day")
    set_clock("2100-03-01 12:00:00")
    command = ["faketime", "now", "printenv", "LD_PRELOAD"]
    env = {
        "LD_PRELOAD": subprocess.check_output(command, text=True).strip(),
        "FAKETIME_TIMESTAMP_FILE": str(shop.root / "clock.txt"),
        "FAKETIME_CACHE_DURATION": "1",
        "NO_FAKE_STAT": "1",
        "TZ": "UTC",
    }
    watcher = start_watcher(env=env)
    watcher.wait_for_build()

    set_clock("2100-03-02 12:00:00")

    assert "the date changed" in watcher.wait_for_build()
    assert shop.query_rows("from today") == [(date(2100, 3, 2),)]


@pytest.mark.parametrize("stop_method", ["Ctrl-C", "TERM", "make is killed"])
def test_watch_exits_on_a_signal(shop, start_watcher, stop_method):
    shop.write_model("orders", "select 1 as id")
    watcher = start_watcher()
    watcher.wait_for_build()

    if stop_method == "Ctrl-C":
        os.killpg(watcher.process.pid, signal.SIGINT)
    else:
        watcher.process.send_signal(signal.SIGTERM if stop_method == "TERM" else signal.SIGKILL)

    watcher.reader.join(10)
    assert not watcher.reader.is_alive()
