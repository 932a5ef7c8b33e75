"""Finds the job's live tensors, and what each one's memory is for."""

import gc
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

# A device as traces name it, and an address.
Address = tuple[str, int]
CONTAINERS = (list, tuple, dict, deque)


def blocks_of(torch: Any, tensor: Any) -> dict[Address, int]:
    """The size of the memory that it is a view of. Empty for one that has none, or that does not say."""
    with suppress(Exception), torch._C.DisableTorchFunction():
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            local = vars(tensor).get("_local_tensor")  # A DTensor's shard.
            return {} if local is None else blocks_of(torch, local)
        storage, device = tensor.untyped_storage(), tensor.device
        if device.type in ("cpu", "cuda", "xpu", "mps") and storage.data_ptr():
            name = "CPU" if device.type == "cpu" else f"device {device.index}"
            return {(name, storage.data_ptr()): storage.nbytes()}
    return {}


def saved_for_backward(torch: Any, tensors: Iterable[Any], visited: set[Any]) -> Iterator[Any]:
    """What their autograd graphs keep. Nothing is unpacked, as that would run a checkpoint's forward again."""
    with torch._C.DisableTorchFunction():
        waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        if (node := waiting.pop()) is None or node in visited:
            continue
        visited.add(node)
        with suppress(RuntimeError):
            waiting += [earlier for earlier, _ in node.next_functions]
        for name in (name for name in dir(type(node)) if name.startswith("_raw_saved_")):
            with suppress(RuntimeError):  # It has been freed.
                saved = getattr(node, name)
                kept = (getattr(at, "data", None) for at in (saved if type(saved) is tuple else [saved]))
                yield from (at for at in kept if issubclass(type(at), torch.Tensor))


def census(torch: Any, *, with_graphs: bool) -> dict[Address, tuple[int, str]]:
    """Each live block's size and kind. It looks at every Python object, which takes a fraction of a second."""
    # By type: isinstance() would wake proxies and lazy modules.
    found = [at for at in gc.get_objects() if issubclass(type(at), (torch.Tensor, torch.optim.Optimizer))]
    tensors = [at for at in found if issubclass(type(at), torch.Tensor)]
    optimizers = [vars(at) for at in found if not issubclass(type(at), torch.Tensor)]
    updated = [
        at for known in optimizers for group in known.get("param_groups", ()) for at in group["params"]
    ]
    parameters = [at for at in tensors if issubclass(type(at), torch.nn.Parameter)] + updated
    with torch._C.DisableTorchFunction():
        parameters += [at for at in tensors if vars(at).get("_is_param")]
        by_kind = {
            "parameters": parameters,
            "gradients": [at.grad for at in parameters if at.is_leaf and at.grad is not None],
            "optimizer": list(tensors_in(torch, [known.get("state") for known in optimizers])),
            "activations": [at for at in tensors if at.grad_fn is not None],
        }
    by_kind["activations"] += list(saved_for_backward(torch, tensors, set())) if with_graphs else []
    blocks: dict[Address, tuple[int, str]] = {}
    for kind, of_kind in (*by_kind.items(), ("unknown", tensors)):
        for tensor in of_kind:
            for address, size in blocks_of(torch, tensor).items():
                blocks.setdefault(address, (size, kind))
    return blocks


def tensors_in(torch: Any, value: object, depth: int = 4) -> Iterator[Any]:
    """In lists, tuples, deques and dictionaries, to that depth. None of the job's own methods is called."""
    if issubclass(type(value), torch.Tensor):
        yield value
    elif depth and issubclass(type(value), CONTAINERS):
        inside = dict.values(value) if isinstance(value, dict) else gc.get_referents(value)
        for item in list(inside):
            yield from tensors_in(torch, item, depth - 1)
