"""Contact graphs, mobility, importance and positions from live Wi-Fi and GPS events."""

from collections.abc import Callable
from importlib import import_module

__version__ = "0.1.0"


def lazy_exports(package: str, homes: dict[str, str]) -> Callable[[str], object]:
    """A `__getattr__` for a package, which imports each name from its module in `homes`.

    A name loads at its first use, so that a command which only lists tables loads no library.
    """

    def export(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return export
