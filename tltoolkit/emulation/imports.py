"""Act when the program imports a module, and no sooner."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_BEFORE: dict[str, Callable[[], None]] = {}
_AFTER: dict[str, list[Callable[[Any], None]]] = {}


def before_import(name: str, action: Callable[[], None]) -> None:
    _BEFORE[name] = action


def after_import(name: str, action: Callable[[Any], None]) -> None:
    """`action` gets the module before its importer does, or at once if it has been imported."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        _AFTER.setdefault(name, []).append(action)


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        name = module.__spec__.name
        module.__loader__ = module.__spec__.loader = self._loader
        if before := _BEFORE.pop(name, None):
            before()
        self._loader.exec_module(module)
        for after in _AFTER.pop(name, ()):
            after(sys.modules.get(name, module))


class Finder:
    """For the front of `sys.meta_path`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _BEFORE and name not in _AFTER:
            return None
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader and spec.origin:  # a bare folder of that name has no origin
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec
