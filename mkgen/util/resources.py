"""Paths of the files that ship with mkgen."""

import os

PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# The templates are inside the package in a wheel, and next to it in a checkout.
_IS_WHEEL = os.path.isdir(f"{PACKAGE_DIRECTORY}/templates")
_TEMPLATE_PARENT = PACKAGE_DIRECTORY if _IS_WHEEL else os.path.dirname(PACKAGE_DIRECTORY)
TEMPLATE_DIRECTORY = f"{_TEMPLATE_PARENT}/templates"
