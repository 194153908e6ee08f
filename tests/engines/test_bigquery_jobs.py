"""Logins, job settings, retries and jobs that outlive their run."""

import base64
import json
import os
import signal

import pytest
from support.engines.bigquery_control import ProxyControl
from support.engines.processes import HOST, find_free_port
from support.polling import wait_until
lazy from cryptography.hazmat.primitives import serialization
lazy from cryptography.hazmat.primitives.asymmetric import rsa

pytestmark = pytest.mark.engines("bigquery")
APPEND = r"insert into \S+log"


def create_log(shop):
    shop.create_source("events", "select 1 as id")
    shop.write_model(
        "log", "select * from {{ source('raw', 'events') }}", materialized="incremental"
    )
    shop.run_make()
    shop.execute_sql("update @.events set id = 2")
    return ProxyControl(shop)


def test_profile_settings_reach_every_job(shop):
    shop.write_model("first", "select 1 as id")
    shop.run_make()  # creates `_mkgen` in another location than the next target's
    dataset = f"{shop.schema}_Europe"
    settings = {"location": "EU", "priority": "batch", "maximum_bytes_billed": "1000000000"}
    settings |= {"timeout_seconds": 300, "quota_project": "payer", "reservation": "slots/a"}
    shop.write_profile(schema=dataset, **settings)
    sql = "select '{{ target.project }}.{{ target.dataset }}' as name"
    shop.write_model("first", sql, job_execution_timeout_seconds=7)
    proxy = ProxyControl(shop)

    shop.run_make()

    log = proxy.take_requests()
    assert {request["headers"]["x-goog-user-project"] for request in log} == {"payer"}
    assert {request["headers"]["authorization"] for request in log} == {"Bearer test-access-token"}
    jobs = [request["body"] for request in log if "configuration" in request["body"]]
    for job in (job for job in jobs if not job["configuration"].get("dryRun")):
        configuration, query = job["configuration"], job["configuration"]["query"]
        assert (query["priority"], query["maximumBytesBilled"]) == ("BATCH", "1000000000")
        assert configuration["reservation"] == "slots/a"
        assert configuration["jobTimeoutMs"] in ("7000", "300000")
        assert "as name" not in query["query"] or configuration["jobTimeoutMs"] == "7000"
        assert "`_mkgen`" in query["query"] or job["jobReference"]["location"] == "EU"
    assert shop.execute_sql("select * from @_Europe.first") == [(f"test-project.{dataset}",)]
    assert shop.run_make().built_nodes == set()


def test_logins_are_passed_to_the_client_and_stay_secret(shop):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    token_uri = f"{shop.output['api_endpoint']}/token"
    account = {"client_email": "a@example.com", "private_key": key.decode(), "token_uri": token_uri}
    account["type"] = "service_account"
    user = {"refresh_token": "refresh-me-please", "client_id": "id", "client_secret": "very-secret"}
    shop.write_files({"key.json": json.dumps(account)})
    shop.write_model("orders", "select 1 as id")
    encoded_key = base64.b64encode(json.dumps(account).encode()).decode()
    proxy = ProxyControl(shop)
    for login in (
        {"method": "oauth"},
        {"method": "oauth-secrets", "token_uri": token_uri, **user},
        {"method": "service-account", "keyfile": "key.json"},
        {"method": "service-account-json", "keyfile_json": encoded_key},
    ):
        shop.write_profile(token=None, **login)
        output = shop.run_command(
            "mkgen debug", env={"GOOGLE_APPLICATION_CREDENTIALS": "key.json"}
        ).output
        headers = [r["headers"] for r in proxy.take_requests() if r["url"].startswith("/bigquery")]
        assert {entry["authorization"] for entry in headers} == {"Bearer issued-token"}, login
        assert not any(text in output for text in ("very-secret", "refresh-me", encoded_key[:40]))

    shop.write_profile(method="service-account", keyfile="missing.json")
    assert "missing.json" in shop.run_make(ok=False).output
    shop.write_profile(
        api_endpoint=f"http://{HOST}:{find_free_port()}", job_retry_deadline_seconds=1
    )
    assert "no response from BigQuery" in shop.run_make(ok=False).output


def test_no_retry_runs_a_write_twice(shop):
    proxy = create_log(shop)
    proxy.add_fault(APPEND, "fail", "backendError")
    proxy.add_fault(APPEND, "drop_response")
    shop.run_make()
    ids = [j["jobReference"]["jobId"] for j in proxy.take_jobs() if "`log` (" in str(j)]
    assert len(ids) == 3
    assert ids[0] != ids[1] == ids[2]
    assert shop.fetch_rows("log") == [(1,), (2,)]

    shop.execute_sql("update @.events set id = 3")
    shop.write_profile(job_retries=0)
    proxy.add_fault(APPEND, "fail", "backendError")
    assert "injected failure" in shop.run_make(ok=False).output
    shop.write_profile()
    hook = "begin select 'in a script'; select 2; end"
    shop.write_model("hooked", "select 1 as id", pre_hook=hook)
    proxy.add_fault("in a script", "fail", "backendError")
    assert shop.run_make("-k", ok=False).statuses["model.shop.hooked"] == "error"
    assert shop.fetch_rows("log") == [(1,), (2,), (3,)]


def test_jobs_of_an_interrupted_or_killed_run_are_cancelled(shop):
    proxy = create_log(shop)
    for signal_number in (signal.SIGINT, signal.SIGKILL):
        proxy.add_fault(APPEND, "hold")
        process = shop.start_command("make")
        wait_until(proxy.list_running_jobs)
        os.killpg(process.pid, signal_number)
        process.communicate()
        assert len(proxy.list_running_jobs()) == (signal_number == signal.SIGKILL)

    shop.run_make()

    assert proxy.list_running_jobs() == []
    assert shop.fetch_rows("log") == [(1,), (2,)]
    assert shop.list_relations() == {"events", "log"}


def test_kill_while_the_partitioning_changes_loses_no_table(shop):
    sql = "select {} as id, date '2024-01-01' as day"
    shop.write_model("orders", sql.format(1))
    shop.write_model("other", "select 1 as id")
    shop.run_make()
    proxy = ProxyControl(shop)
    shop.write_model("orders", sql.format(2), partition_by={"field": "day"})
    proxy.add_fault(r"create table \S+orders` copy", "hold")
    process = shop.start_command("make")
    wait_until(proxy.list_running_jobs)
    shop.kill_process_group(process)

    shop.write_model("other", "select 2 as id")
    shop.run_make("other")

    assert shop.fetch_rows("orders", "id") == [(1,)]
    assert shop.list_relations() == {"orders", "other"}
