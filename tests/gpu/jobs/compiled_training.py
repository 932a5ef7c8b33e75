"""A compiled model with one heavy line. The matmuls keep Inductor from fusing it with the others."""

import torch
from torch import nn

from jobs.device import DEVICE, sized

ROWS, WIDTH, TERMS = sized(2048, 128), sized(256, 32), sized(2048, 8192)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.register_buffer("frequencies", torch.rand(TERMS))

    def forward(self, x):
        x = self.first(x)
        x = (x[:, :, None] * self.frequencies).sin().mean(-1)  # heavy
        x = self.last(x)
        return x.square().mean()


if __name__ == "__main__":
    model, batch = Model().to(DEVICE), torch.randn(ROWS, WIDTH, device=DEVICE)
    optimizer, compiled = torch.optim.SGD(model.parameters(), lr=1e-3), torch.compile(model)
    for _ in range(10):
        optimizer.zero_grad()
        compiled(batch).backward()
        optimizer.step()
