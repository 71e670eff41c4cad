"""Finding benchmarks, back ends and scorers, each a module of its folder, with no list to edit."""

import pkgutil
from importlib import import_module
from typing import Any


def declared_in(package: str, attribute: str) -> dict[str, Any]:
    """What the package's modules call `attribute`, by module name. They must import quickly."""
    names = sorted(found.name for found in pkgutil.iter_modules(import_module(package).__path__))
    modules = {name: import_module(f"{package}.{name}") for name in names}
    return {
        name: getattr(module, attribute)
        for name, module in modules.items()
        if hasattr(module, attribute)
    }
