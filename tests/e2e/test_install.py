"""An installed mkgen works without the checkout, and includes its templates."""

import subprocess
import sys

from support.project import REPOSITORY


def test_wheel_contains_every_template_and_builds_a_project(shop, tmp_path_factory):
    install_directory = tmp_path_factory.mktemp("installed")
    pip_options = ["--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--quiet"]
    pip_command = [
        sys.executable,
        "-m",
        "pip",
        "install",
        *pip_options,
        "--target",
        install_directory,
        REPOSITORY,
    ]
    subprocess.run(pip_command, check=True)

    def list_templates(root):
        return {path.relative_to(root) for path in root.glob("templates/**/*")}

    assert list_templates(install_directory / "mkgen") == list_templates(REPOSITORY)
    env = {"PYTHONPATH": str(install_directory)}
    script = "from mkgen.util.resources import TEMPLATE_DIRECTORY; print(TEMPLATE_DIRECTORY)"
    template_lookup = shop.run_command(f"python -c '{script}'", env=env)
    assert template_lookup.output.strip() == str(install_directory / "mkgen/templates")
    run = shop.run_command("mkgen init fresh && cd fresh && mkgen -o Makefile && make", env=env)
    assert "2 built, 2 tests passed" in run.output
