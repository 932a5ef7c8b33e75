"""Finds the model's own line and module for each kernel call in Inductor's generated code.

With INDUCTOR_PROVENANCE=1, Inductor lists the tracebacks that went into each kernel. Dynamo's graph, which is
traced afresh even when Inductor's cache hits, says which module each is in and how large its tensors are.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import Any

from tracelamp.capture.frameworks.torch.compilations import function_name
from tracelamp.capture.runtime.frames import source_frame
from tracelamp.capture.runtime.patches import Patches
from tracelamp.common.runfolder import Origin
from tracelamp.common.text import encodable

VARIABLE = "INDUCTOR_PROVENANCE"
MODULE = "torch._inductor.output_code"
_HANDLE = re.compile(r"\s*# \[Provenance debug handles\] (([^\s:]+):\d+)")
_FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_PATH_PART = re.compile(r"\['([^']*)'\]|\[(\d+)\]|\.(\w+)")
_NO_PART_OF_A_PATH = frozenset({"_modules", "_orig_mod", "__dict__"})
_PRODUCTS = re.compile(r"linear|matmul|mm\b|conv|attention|einsum")
_VIEWS = re.compile(r"view|reshape|transpose|permute|squeeze|expand|getitem|split|chunk|flatten|size")
_LOOPS = re.compile(r"cpp_fused|triton_(poi|red|per)_")
_FUNCTION_COST = 3  # For an element, beside plain arithmetic's 1.


def is_asked_for() -> bool:
    return os.environ.get(VARIABLE, "0") != "0"


@dataclass
class _Traceback:
    text: str
    cost_by_module: dict[str, int] = field(default_factory=dict)
    modules_of_products: set[str] = field(default_factory=set)


class Provenance:
    def __init__(self, working_folder: str, on_fault: Callable[[Exception], None]) -> None:
        self._working_folder, self._on_fault = working_folder, on_fault
        self._origins: dict[tuple[str, int], Origin] = {}
        # By their text, and by their source alone: a cached graph has the line numbers of an earlier run.
        self._tracebacks: dict[str, _Traceback] = {}
        self._nodes: dict[str, tuple[_Traceback, str]] = {}  # Of the latest graph, with their modules.
        self._patches = Patches()

    def watch_dynamo(self) -> Patches:
        graph = sys.modules["torch._dynamo.output_graph"].OutputGraph
        self._patches.before(graph, "call_user_compiler", self._safely(self._traced))
        return self._patches

    def watch_inductor(self) -> Patches:
        self._patches.before(
            sys.modules[MODULE].CompiledFxGraph, "post_compile", self._safely(self._compiled)
        )
        return self._patches

    def origin_of(self, file: str, line: int) -> Origin | None:
        return self._origins.get((file, line))

    def _safely(self, listener: Callable[..., None]) -> Callable[..., None]:
        def heard(*args: Any, **kwargs: Any) -> None:
            try:
                listener(*args)
            except Exception as error:
                self._on_fault(error)

        return heard

    def _traced(self, output: Any, traced: Any, *rest: Any) -> None:
        self._nodes = {}
        fresh: dict[str, _Traceback] = {}
        for node in traced.graph.nodes:
            if node.op.startswith("call") and (text := node.meta.get("stack_trace")):
                traceback, module = fresh.setdefault(text, _Traceback(text)), _module_path(node)
                traceback.cost_by_module[module] = traceback.cost_by_module.get(module, 0) + _cost(node)
                if _PRODUCTS.search(_name(node)):
                    traceback.modules_of_products.add(module)
                self._nodes[node.name] = traceback, module
        self._tracebacks |= {_source_of(text): traceback for text, traceback in fresh.items()} | fresh

    def _compiled(self, graph: Any, *rest: Any) -> None:
        texts = json.loads(graph.inductor_provenance_stack_traces_str or "{}")
        mapping = json.loads(graph.inductor_provenance_mapping_str or "{}")
        handle = None
        for number, line in enumerate(graph.source_code.splitlines(), 1):
            if found := _HANDLE.match(line):
                handle = found
            elif handle and handle[2] in line and not line.lstrip().startswith("#"):
                after = mapping.get("cppCodeToPost", {}).get(handle[1], ())
                nodes = {name for at in after for name in mapping.get("postToPre", {}).get(at, ())}
                if origin := self._origin(handle[2], texts.get(handle[1], ()), nodes):
                    self._origins[f"{graph.cache_key}.py", number] = origin
                handle = None

    def _origin(self, kernel: str, texts: list[str], nodes: set[str]) -> Origin | None:
        """Of the lines that a kernel fuses, the one that seems to cost the most."""
        known = self._tracebacks
        fused = list(filter(None, (known.get(text) or known.get(_source_of(text)) for text in texts)))
        if not fused:
            return None
        # Of a product, a fused loop has no more than the bias or a change of layout.
        products = [] if _LOOPS.match(kernel) else [at for at in fused if at.modules_of_products]
        chosen = max(products or fused, key=lambda traceback: max(traceback.cost_by_module.values()))
        frames = [
            source_frame(file, function_name(function), int(line), self._working_folder)
            for file, line, function in _FRAME.findall(chosen.text)
        ]
        # Only a forward graph says which nodes a kernel has.
        modules = {module for at, module in filter(None, map(self._nodes.get, nodes)) if at is chosen}
        modules = modules or (chosen.modules_of_products if products else set(chosen.cost_by_module))
        return Origin(frames, encodable(_common(modules)), len(fused) > 1)


def _source_of(traceback: str) -> str:
    return _FRAME.sub("", traceback)


def _module_path(node: Any) -> str:
    """`blocks.0` for L['self']._modules['blocks']._modules['0']."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    parts = ["".join(part) for part in _PATH_PART.findall(stack[-1][0])] if stack else []
    # Under a decorator the model is L['args'][0].
    below = parts[2:] if parts[:1] == ["args"] else parts[1:]
    return ".".join(part for part in below if part not in _NO_PART_OF_A_PATH)


def _common(paths: set[str]) -> str:
    """`blocks.*.attn` for that module of each block."""
    levels = zip(*(path.split(".") if path else [] for path in paths), strict=False)
    return ".".join(names[0] if len(set(names)) == 1 else "*" for names in levels)


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _cost(node: Any) -> int:
    name = _name(node)
    if _VIEWS.search(name):
        return 0
    shapes = (getattr(at.meta.get("example_value"), "shape", ()) for at in (node, *node.all_input_nodes))
    # Asking a symbolic size for its value would add a guard to the job's graph.
    elements = max(prod(size if type(size) is int else size.node.hint or 1 for size in at) for at in shapes)
    is_arithmetic = getattr(node.target, "__module__", "") == "_operator"
    return int(elements * (1 if is_arithmetic or _PRODUCTS.search(name) else _FUNCTION_COST))
