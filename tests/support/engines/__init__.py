"""Each engine of the suite is a module here that defines `HARNESS`, an `EngineHarness`."""

import importlib
import pkgutil
import re
from pathlib import Path


def list_engines():
    names = (module.name for module in pkgutil.iter_modules(__path__))
    sources = {name: Path(__path__[0], f"{name}.py").read_text() for name in names}
    return sorted(name for name, text in sources.items() if re.search(r"(?m)^HARNESS = ", text))


def get_harness(engine):
    return importlib.import_module(f"{__name__}.{engine}").HARNESS
