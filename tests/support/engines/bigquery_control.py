"""What tests use to inspect and steer the proxy of `bigquery_proxy.py`."""

import requests

from support.engines.bigquery import PROJECT


class ProxyControl:
    def __init__(self, project):
        self._url = project.output["api_endpoint"]
        self._dataset_url = f"{self._url}/bigquery/v2/projects/{PROJECT}/datasets/{project.schema}"
        state = requests.get(f"{self._url}/control").json()
        self.emulator_url, self._log_start = state["emulator_url"], state["log_length"]

    def take_requests(self):
        """Return the requests since the last call."""
        state = requests.get(f"{self._url}/control/{self._log_start}").json()
        self._log_start = state["log_length"]
        return state["log"]

    def take_jobs(self):
        """Return the body of each job since the last call. A dry run is not a job."""
        bodies = (request["body"] for request in self.take_requests())
        return [b for b in bodies if "configuration" in b and not b["configuration"].get("dryRun")]

    def take_queries(self):
        configurations = (job["configuration"] for job in self.take_jobs())
        return [entry["query"]["query"] for entry in configurations if "query" in entry]

    def add_fault(self, pattern, action, reason=None):
        fault = {"pattern": pattern, "action": action, "reason": reason}
        requests.post(f"{self._url}/control", json=fault).raise_for_status()

    def list_running_jobs(self):
        url = f"{self._url}/bigquery/v2/projects/{PROJECT}/jobs?stateFilter=running"
        return requests.get(url).json()["jobs"]

    def get_dataset(self):
        return requests.get(self._dataset_url).json()

    def get_table(self, name):
        return requests.get(f"{self._dataset_url}/tables/{name}").json()

    def patch_table(self, name, **fields):
        requests.patch(f"{self._dataset_url}/tables/{name}", json=fields).raise_for_status()

    def execute_silently(self, sql):
        """Change rows past the proxy, so that no metadata changes."""
        url = f"{self.emulator_url}/bigquery/v2/projects/{PROJECT}/queries"
        assert "errors" not in requests.post(url, json={"query": sql}).json()
