"""A script with no module and no step. On a GPU, recording can start only as the device does."""

import torch

from jobs.device import filled

x = filled(1 << 16, dtype=torch.float32)
for _ in range(5):
    x.sin()  # sine
