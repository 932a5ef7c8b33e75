"""Paths such as `blocks.3.attn` for the modules that a window saw called. Keeps no module alive."""

import gc
import sys
import weakref
from collections import Counter
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

from tracelamp.common.runfolder import IN_ITS_CALLER
from tracelamp.common.text import encodable

# Children that wrappers add, which are no part of the path in the user's model.
_WRAPPED = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"})
_PARALLEL_WRAPPERS = frozenset({"DistributedDataParallel", "DataParallel"})
_MOST_SEARCH_LEVELS = 4


@dataclass(eq=False)
class _Place:
    module: "weakref.ref[Any]"
    model: "_Model"
    path: str
    number: int = 0


@dataclass(eq=False)
class _Model:
    root: "weakref.ref[Any]"
    name: str
    has_state: bool = False


def _is_wrapped(parent: Any, child_name: str) -> bool:
    return child_name in _WRAPPED or (child_name == "module" and type(parent).__name__ in _PARALLEL_WRAPPERS)


class ModuleNames:
    def __init__(self, base: Any) -> None:
        call = getattr(base, "_wrapped_call_impl", base.__call__)
        self.code: CodeType | None = getattr(call, "__code__", None)
        self._places: dict[int, _Place] = {}
        self._called: list[_Place] = []

    def number(self, call: FrameType) -> int:
        """The number, from 1, of the module whose __call__ runs in this frame."""
        module = call.f_locals.get("self")
        place = self._places.get(id(module))
        if place is None or place.module() is not module:
            if not hasattr(module, "_modules"):  # Called before its __init__; the job is about to fail.
                module = sys.modules["torch"].nn.Module()
            place = self._adopt(module)
        if not place.number:
            self._called.append(place)
            place.number = len(self._called)
        return place.number

    def paths(self) -> list[str]:
        self._find_uncalled_parents()
        models = list(dict.fromkeys(place.model for place in self._called))
        with_parts = {place.model for place in self._called if place.path}
        seen: Counter[str] = Counter()
        titles = {}
        for model in models:
            # A loss or activation made afresh in each step is one row, not one per instance.
            seen[model.name] += model.has_state
            titles[model] = f"{model.name}#{seen[model.name]}" if seen[model.name] > 1 else model.name
        prefixed = len(with_parts) > 1

        def path(at: _Place) -> str:
            if at.path:
                return f"{titles[at.model]}.{at.path}" if prefixed else at.path
            is_loose = not at.model.has_state and at.model not in with_parts
            return IN_ITS_CALLER * is_loose + titles[at.model]

        return [encodable(path(at)) for at in self._called]

    def _adopt(self, root: Any) -> _Place:
        """Names every module under `root` by its path from there."""
        model = _Model(weakref.ref(root), type(root).__name__)
        visited, waiting = set(), [(root, "")]
        while waiting:
            module, path = waiting.pop()
            if id(module) in visited:
                continue
            visited.add(id(module))
            state = vars(module)
            model.has_state |= bool(state.get("_parameters") or state.get("_buffers"))
            if not path:
                model.name = type(module).__name__
            place = self._places.get(id(module))
            if place is None or place.module() is not module:
                place = self._places[id(module)] = _Place(weakref.ref(module), model, path)
            elif place.model.root() is None or id(place.model.root()) in visited:
                place.model, place.path = model, path
            waiting.extend(
                (child, path if _is_wrapped(module, name) else f"{path}.{name}".lstrip("."))
                for name, child in reversed(list(state.get("_modules", {}).items()))
                if child is not None
            )
        return self._places[id(root)]

    def _find_uncalled_parents(self) -> None:
        """A step that calls `self.encoder(x)` and `self.head(x)` never calls the model that holds them."""
        for _ in range(_MOST_SEARCH_LEVELS):
            models = dict.fromkeys(place.model for place in self._called if place.model.has_state)
            roots = [root for model in models if (root := model.root()) is not None]
            parents = _parents(roots) if len(roots) > 1 else []
            if not parents:
                return
            for parent in parents:
                self._adopt(parent)


def _parents(modules: list[Any]) -> list[Any]:
    """Modules do not know their parents, so this asks the garbage collector who refers to them."""
    base = sys.modules["torch"].nn.Module
    tables = [found for found in gc.get_referrers(*modules) if isinstance(found, dict)]
    table_ids = set(map(id, tables))
    holders = gc.get_referrers(*tables) if tables else []
    attributes = [found for found in holders if type(found) is dict and "_modules" in found]
    holders += gc.get_referrers(*attributes) if attributes else []
    return [
        found
        for found in holders
        if issubclass(type(found), base) and id(vars(found).get("_modules")) in table_ids
    ]
