"""What torch says of this process's part in the job."""

import sys

from tracelamp.common.ranks import Rank


def process_group_rank() -> Rank | None:
    distributed = sys.modules.get("torch.distributed")
    if distributed and getattr(distributed, "is_initialized", bool)():
        return Rank(distributed.get_rank(), distributed.get_world_size())
    return None


def is_loader_worker() -> bool:
    return getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None) is not None
