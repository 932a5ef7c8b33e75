"""Hears when the job imports a framework. We never import one ourselves."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class ImportWatch:
    """Calls `before` and `after` around the first import of one module."""

    def __init__(self, name: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._name, self._before, self._after = name, before, after
        sys.meta_path.insert(0, self)

    def remove(self) -> None:
        # A new list, since an import may be iterating over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        # Each watch asks only those after it, so that several can watch one module.
        finders = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _WatchedLoader(spec.loader, self._run)  # type: ignore[assignment]
                return spec
        return None

    def _run(self, loader: Any, module: ModuleType) -> None:
        if self not in sys.meta_path:
            loader.exec_module(module)
            return
        self._before()
        try:
            loader.exec_module(module)
            self.remove()
        except BaseException:
            sys.modules.pop(self._name, None)
            raise
        finally:
            self._after()


class _WatchedLoader:
    def __init__(self, loader: Any, run: Callable[[Any, ModuleType], None]) -> None:
        self._loader, self._run = loader, run

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        self._run(self._loader, module)
