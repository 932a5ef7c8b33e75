"""How frames and kernels are named on screen. Data and exports keep the full names."""

import re

from tracelamp.common.text import printable
from tracelamp.model.stacks import Frame

_LONG = 60
_LAST_PART = re.compile(r"[^./]*(?:\.\d+)*\Z")
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|<unnamed>::|\b(?:at::native|at|c10|std)::")
# Templates such as elementwise_kernel say little without the functor that they were made for.
_FUNCTOR = re.compile(r"\w*(?:Functor|Ops?\b|_kernel_cuda|_kernel_impl\b|KernelImpl|_kernel\b)\w*")
_GENERIC_FUNCTORS = re.compile(r"gpu_kernel|[AB]?(?:Unary|Binary)Functor|ReduceOp$")


def frame_label(frame: Frame) -> str:
    if frame.kind == "module":
        return f"{frame.name} (module)"
    return f"{frame.name} ({frame.path}:{frame.line})" if frame.path else frame.name


def box_label(frame: Frame) -> str:
    """For a narrow box under its callers: the part that differs from theirs comes first."""
    if frame.kind == "module":
        return _LAST_PART.search(frame.name)[0]  # type: ignore[index]
    if frame.path:
        return f"{frame.path.rpartition('/')[2]}:{frame.line} {frame.name}"
    return short_kernel(frame.name) if frame.kind == "kernel" else frame.name


def short_kernel(name: str) -> str:
    """`void at::native::foo_kernel<4, AddFunctor<float>>(int, …)` becomes `foo_kernel<AddFunctor>`."""
    if len(name) <= _LONG:
        return name
    plain = _NOISE.sub("", name)
    head = re.split(r"[<(]", plain, maxsplit=1)[0].strip()
    arguments = plain[len(head) :]
    if not head or not arguments.startswith("<"):
        return head or name
    functors = (found for found in _FUNCTOR.findall(arguments[:2000]) if not _GENERIC_FUNCTORS.match(found))
    first_argument = re.match(r"<([A-Za-z_]\w{11,})[>,]", arguments)
    return f"{head}<{next(functors, first_argument[1] if first_argument else '…')}>"


def fitted(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "…" + text[len(text) - width + 1 :] if keep_end else text[: width - 1] + "…"


def shown_owner(key: str, name: str, room: int) -> str:
    """A line that is longer than `room` loses its folders, but never its file or number."""
    if key == "line":
        *folders, shown = name.split("/")
        while folders and len(shown) + len(folders[-1]) + 1 + 2 * (len(folders) > 1) <= room:
            shown = f"{folders.pop()}/{shown}"
        name = f"…/{shown}" if folders else shown
    return printable(short_kernel(name) if key == "kernel" else name)
