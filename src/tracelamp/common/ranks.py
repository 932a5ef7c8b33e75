"""Which of a live job's processes are its ranks."""

import os
import sys
from typing import NamedTuple

_TASK_VARIABLES = ("RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")
_NODE_OPTIONS = ("--nnodes", "--node-rank", "--node_rank", "--machine_rank")


class Rank(NamedTuple):
    rank: int | None = None
    world_size: int | None = None


def launcher_rank() -> Rank:
    """What this process's launcher says. A framework's process group, once there is one, knows better."""
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    return (
        Rank(int(rank), int(world_size) if world_size.isdecimal() else None) if rank.isdecimal() else Rank()
    )


def is_one_of_many_launchers() -> bool:
    """Whether this `tracelamp run` starts only some of its job's ranks."""
    return any(name in os.environ for name in _TASK_VARIABLES) or any(
        argument.startswith(_NODE_OPTIONS) for argument in sys.argv
    )


def evidence_of_work(rank: int | None, step_source: str | None) -> int:
    """A job's ranks are its processes with the most. Launchers have none, and helpers may call modules."""
    return 2 if rank is not None or step_source not in (None, "module") else int(step_source is not None)
