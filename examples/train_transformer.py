"""Trains a small transformer to continue made-up arithmetic. It knows nothing of tracelamp.

tracelamp run examples/train_transformer.py
"""

import argparse
import math
import random

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

ALPHABET = "0123456789+= "


class Sums(Dataset):
    """Rows of text such as `12+30=42 7+9=16 `, as token numbers."""

    def __init__(self, rows: int, length: int) -> None:
        self.rows, self.length = rows, length

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, row: int) -> torch.Tensor:
        numbers = random.Random(row)
        text = ""
        while len(text) <= self.length:
            left, right = numbers.randrange(100), numbers.randrange(100)
            text += f"{left}+{right}={left + right} "
        return torch.tensor([ALPHABET.index(letter) for letter in text[: self.length + 1]])


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.register_buffer("future", torch.ones(length, length, dtype=torch.bool).triu(1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, length, width = x.shape
        query, key, value = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        scores = query @ key.transpose(-2, -1) / math.sqrt(query.size(-1))
        weights = scores.masked_fill(self.future, -math.inf).softmax(-1)
        mixed = weights @ value
        return self.out(mixed.transpose(1, 2).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = Attention(width, heads, length)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x + self.attn(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, length: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(len(ALPHABET), width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        self.blocks = nn.ModuleList(Block(width, 4, length) for _ in range(layers))
        self.head = nn.Linear(width, len(ALPHABET))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.tokens(tokens) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    steps, batch_size, length = parser.parse_args().steps, 16, 64

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Transformer(width=128, layers=3, length=length).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for step, rows in enumerate(DataLoader(Sums(steps * batch_size, length), batch_size)):
        rows = rows.to(device)
        logits = model(rows[:, :-1])
        loss = functional.cross_entropy(logits.flatten(0, 1), rows[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0 or step == steps - 1:
            print(f"step {step}: loss {loss.item()!r}")


if __name__ == "__main__":
    main()
