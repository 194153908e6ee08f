"""mkgen turns a dbt project into a Makefile that does only the work needed."""

lazy from mkgen.query.notebook import StaleWarning as StaleWarning
lazy from mkgen.query.notebook import read as read

__version__ = "0.1.0"
# The version of the interface between generated Makefiles and mkgen. Increment it only if older
# Makefiles can no longer work.
PROTOCOL = "1"
