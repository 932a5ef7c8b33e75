"""Every framework that can be recorded."""

from tracelamp.capture.frameworks.base import Framework
from tracelamp.capture.frameworks.deepspeed.framework import DeepSpeed
from tracelamp.capture.frameworks.jax.framework import Jax
from tracelamp.capture.frameworks.lightning.framework import Lightning
from tracelamp.capture.frameworks.sglang.framework import Sglang
from tracelamp.capture.frameworks.torch.framework import Torch
from tracelamp.capture.frameworks.torch_xla.framework import TorchXla
from tracelamp.capture.frameworks.transformers.framework import Transformers
from tracelamp.common.ranks import Rank, launcher_rank

# Their backends start in this order. torch_xla may import JAX for its own ends, so it must get XLA's profiler first.
FRAMEWORKS: tuple[type[Framework], ...] = (Torch, TorchXla, Jax, DeepSpeed, Lightning, Transformers, Sglang)


def current_rank() -> Rank:
    return next(filter(None, (framework.rank() for framework in FRAMEWORKS)), None) or launcher_rank()
