"""Cloud drivers and their emulators look up metadata and telemetry hosts, so they run in a network
namespace that has only a loopback interface."""

import os

ISOLATION_VARIABLES = {
    "MKGEN_TEST_IS_ISOLATED": "1",
    "DO_NOT_TRACK": "1",
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def isolate_command(command):
    unshare = ["unshare", "-n" if os.geteuid() == 0 else "-rn"]
    variables = [f"{name}={value}" for name, value in ISOLATION_VARIABLES.items()]
    script = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"'
    return [*unshare, "sh", "-c", script, "sh", "env", *variables, *command]


def is_isolated():
    return "MKGEN_TEST_IS_ISOLATED" in os.environ
