"""Create a DuckDB project with a seed, a model, tests and a Makefile."""

import os
import re
import shlex
from argparse import SUPPRESS

from mkgen.cache.files import write_atomically
from mkgen.cli.options.flags import create_dbt_parser
from mkgen.cli.options.parser import UnsupportedOptionError
from mkgen.errors import MkgenError
from mkgen.make.generator import render_makefile

EXAMPLES = "mkgen init shop && make -C shop\nmkgen init shop --profile warehouse"
PROFILE_TEMPLATE = """\
"NAME":
  target: dev
  outputs:
    dev:
      type: duckdb
      path: NAME.duckdb
      threads: 4
"""
FILE_TEMPLATES = {
    "dbt_project.yml": 'name: "NAME"\nprofile: "PROFILE"\n\nmodels:\n  +materialized: table\n',
    ".gitignore": "target/\ndbt_packages/\nlogs/\n*.duckdb\n*.duckdb.wal\n",
    "seeds/orders.csv": "id,customer,amount\n1,north,12.50\n2,south,8.00\n3,north,4.25\n",
    "models/customers.sql": """\
select customer, count(*) as orders, sum(amount) as spent
from {{ ref('orders') }}
group by customer
""",
    "models/customers.yml": """\
models:
  - name: customers
    description: The order count and total amount of each customer.
    columns:
      - name: customer
        data_tests: [unique, not_null]
""",
}


def main(command: str, argv: list[str]) -> None:
    parser = create_dbt_parser(command, __doc__, EXAMPLES, is_hidden=True)
    add = parser.add_argument
    add("project_name", metavar="NAME", help="the name of the project and of its directory")
    add("-s", "--skip-profile-setup", action="store_true", help="write no profiles.yml")
    add("--skip-debug", action="store_true", help=SUPPRESS)  # mkgen never runs `debug` here
    args = parser.parse_arguments(argv)
    names = {"NAME": args.project_name, "PROFILE": args.profile or args.project_name}
    for name in names.values():
        if not re.fullmatch(r"[^\W\d]\w*", name) or name == "dbt":
            hint = "use letters, digits and underscores, and start with a letter"
            raise MkgenError(f"invalid project or profile name '{name}'", hint=hint)
    profile = {} if args.skip_profile_setup or args.profile else {"profiles.yml": PROFILE_TEMPLATE}
    if args.profiles_dir and profile:
        raise UnsupportedOptionError("init --profiles-dir", "move the new profiles.yml there")
    directory = os.path.join(args.project_dir or "", args.project_name)
    if os.path.lexists(directory) and (not os.path.isdir(directory) or os.listdir(directory)):
        raise MkgenError(f"{directory} already exists", hint="choose another name")
    for path, template in (FILE_TEMPLATES | profile).items():
        content = re.sub("NAME|PROFILE", lambda match: names[match[0]], template)
        write_atomically(os.path.join(directory, path), content)
    write_atomically(os.path.join(directory, "Makefile"), render_makefile(""))
    if not args.quiet:
        print(f"mkgen: wrote {directory}; build it with `make -C {shlex.quote(directory)}`")
