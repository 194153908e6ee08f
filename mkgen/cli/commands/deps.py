"""Install the packages in packages.yml, at the versions in package-lock.yml."""

from argparse import SUPPRESS

from mkgen.cli.options.flags import create_dbt_parser, enter_project
from mkgen.cli.options.parser import UnsupportedOptionError
from mkgen.cli.options.project_settings import open_project_files
from mkgen.model.node import Package
from mkgen.packages import install_packages
from mkgen.project import packages
from mkgen.project.load import parse_vars
from mkgen.render.values import ValueRenderer

EXAMPLES = "mkgen deps\nmkgen deps --upgrade\nmkgen deps --lock"


def main(command: str, argv: list[str]) -> None:
    parser = create_dbt_parser(command, __doc__, EXAMPLES)
    add = parser.add_argument
    add("--upgrade", action="store_true", help="install and lock the latest allowed versions")
    add("--lock", action="store_true", help="write package-lock.yml without installing")
    add("--add-package", "--source", help=SUPPRESS)
    args = parser.parse_arguments(argv)
    if args.add_package:
        raise UnsupportedOptionError("--add-package", "add the package to packages.yml instead")
    variables = parse_vars(enter_project(args).options.vars)
    files = open_project_files()
    # Rendering all of dbt_project.yml may require a profile, which installation does not.
    settings = packages.read_project_file(files)
    path_template = packages.get_install_path(Package(settings["name"], ".", settings))
    list_path, entries = packages.read_package_list(files, ".")
    path_renderer = ValueRenderer(files.track_input, variables)
    renderer = ValueRenderer(files.track_input, variables, allow_secrets=True)
    version_check = args.version_check
    if version_check is None and isinstance(flags := settings.get("flags"), dict):
        version_check = flags.get("version_check")
    install_packages(
        entries,
        install_path=str(path_renderer.render_value(path_template, packages.PROJECT_FILE)),
        render=lambda value: renderer.render_value(value, list_path or packages.PROJECT_FILE),
        log=(lambda _: None) if args.quiet else print,
        warn=lambda message: print(f"warning: {message}"),
        upgrade=args.upgrade,
        lock_only=args.lock,
        version_check=version_check is not False,
    )
