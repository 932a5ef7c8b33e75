"""A program that knows nothing of tracelamp. Each operator that a check looks for runs on one line only."""

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from jobs.device import DEVICE, sized

WIDTH = sized(1024, 64)


class Plain(nn.Linear):
    def forward(self, x):
        x = torch.addmm(self.bias, x, self.weight)  # matmul
        return x.sin()  # sine


class Recomputed(nn.Linear):
    def forward(self, x):
        x = x.erf()  # recomputed
        return x @ self.weight


class Reentrant(nn.Linear):
    def forward(self, x):
        x = x.asinh()  # recomputed, reentrant
        return x @ self.weight


class Custom(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.tanh()  # custom forward

    @staticmethod
    def backward(context, gradient):
        return gradient.atan()  # custom backward


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain = Plain(WIDTH, WIDTH)
        self.recomputed = Recomputed(WIDTH, WIDTH, bias=False)
        self.reentrant = Reentrant(WIDTH, WIDTH, bias=False)

    def forward(self, x):
        x = checkpoint(self.recomputed, self.plain(x), use_reentrant=False)
        x = checkpoint(self.reentrant, x, use_reentrant=True)
        return Custom.apply(x)  # custom call


def clip(weight):
    weight.grad.clamp_(-1, 1)  # hook


def train():
    torch.manual_seed(0)
    model, batch = Model().to(DEVICE), torch.randn(WIDTH, WIDTH, device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.plain.weight.register_post_accumulate_grad_hook(clip)
    for _ in range(10):
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    print(train())
