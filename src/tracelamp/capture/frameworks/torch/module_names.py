"""Paths such as `blocks.3.attn` for the modules that a window saw called. Keeps no module alive."""

import gc
import re
import sys
import weakref
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from types import CodeType, FrameType
from typing import Any

from tracelamp.capture.runtime.source import source_line
from tracelamp.common.runfolder import IN_ITS_CALLER
from tracelamp.common.text import encodable

# Children that wrappers add, which are no part of the path in the user's model.
_WRAPPED = frozenset({"_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_forward_module"})
_PARALLEL_WRAPPERS = frozenset({"DistributedDataParallel", "DataParallel"})
_CONTAINERS = frozenset({"Sequential", "ModuleList", "ModuleDict", "Module"})
_MOST_SEARCH_LEVELS = 4
_CALLED = re.compile(r"(?:\w+\.)*(\w+)\(")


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
    called_at: tuple[CodeType, int] | None = None


def _is_wrapped(parent: Any, child_name: str) -> bool:
    return child_name in _WRAPPED or (child_name == "module" and type(parent).__name__ in _PARALLEL_WRAPPERS)


def _variable_for(model: _Model) -> str:
    """What the job calls a model: a global or an attribute, or else the name that it was called by.

    Reading a running function's locals would keep them all alive.
    """
    root = model.root()
    scopes = (found for found in gc.get_referrers(root) if type(found) is dict) if root is not None else ()
    names = (name for scope in scopes for name, value in list(scope.items()) if value is root)
    if name := next(
        (name for name in names if type(name) is str and name.isidentifier() and name != "self"), ""
    ):
        return name
    if model.called_at is None or sys.version_info < (3, 11):
        return ""
    code, offset = model.called_at
    line, _, column, _ = next(islice(code.co_positions(), offset // 2, None))
    called = _CALLED.match(source_line(code.co_filename, line or 0).encode()[column:].decode(errors="ignore"))
    return called[1] if called else ""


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
            place.model.called_at = call.f_back and (call.f_back.f_code, call.f_back.f_lasti)
        if not place.number:
            known = len(self._called)  # Another thread may add one too.
            self._called.append(place)
            place.number = self._called.index(place, known) + 1
        return place.number

    def paths(self) -> tuple[list[str], list[str]]:
        self._find_uncalled_parents()
        models = list(dict.fromkeys(place.model for place in self._called))
        with_parts = {place.model for place in self._called if place.path}
        seen: Counter[str] = Counter()
        titles = {}
        classes = Counter(model.name for model in models if model.has_state)
        variables = {
            model: _variable_for(model)
            for model in models
            if model.has_state
            and (classes[model.name] > 1 or (model.name in _CONTAINERS and classes.total() > 1))
        }
        uses = Counter(variables.values())
        for model in models:
            # A variable's name serves where the class does not say which model this is, unless it is a loop's.
            name = variables[model] if variables.get(model) and uses[variables[model]] == 1 else model.name
            # A loss or activation made afresh in each step is one row, not one per instance.
            seen[name] += model.has_state
            titles[model] = f"{name}#{seen[name]}" if seen[name] > 1 else name
        prefixed = len(with_parts) > 1

        def path(at: _Place) -> str:
            if at.path:
                return f"{titles[at.model]}.{at.path}" if prefixed else at.path
            is_loose = not at.model.has_state and at.model not in with_parts
            return IN_ITS_CALLER * is_loose + titles[at.model]

        paths = [encodable(path(at)) for at in self._called]
        return paths, [
            f"{own}." * bool(at.path or prefixed) for own, at in zip(paths, self._called, strict=True)
        ]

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
