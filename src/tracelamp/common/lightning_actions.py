"""The names that Lightning gives its actions: bare in old releases, and `[Kind]Owner.hook` since."""

import functools

STAGES = {
    "training_step": "train",
    "validation_step": "validation",
    "test_step": "test",
    "predict_step": "predict",
}
FETCHES = {
    "train_dataloader_next": "train",
    "get_train_batch": "train",
    "val_next": "validation",
    "test_next": "test",
    "predict_next": "predict",
}
_PHASES = {
    **dict.fromkeys([*FETCHES, "batch_to_device", "training_batch_to_device"], "data"),
    **dict.fromkeys(STAGES, "forward"),
    **dict.fromkeys(["backward", "model_backward"], "backward"),
    **dict.fromkeys(["optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping"], "optimizer"),
}


@functools.lru_cache(1024)
def hook_of(action: str) -> str:
    """A callback's state key can hold dots, but a hook's name cannot."""
    return action.rpartition(".")[2].rpartition("]")[2]


def phase_of(action: str) -> str | None:
    is_action = action.startswith("[") or action.isidentifier()
    return _PHASES.get(hook_of(action)) if is_action else None
