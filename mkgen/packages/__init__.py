"""`mkgen deps`: resolves, locks and installs a project's packages."""

from mkgen.packages.installer import install_packages

__all__ = ["install_packages"]
