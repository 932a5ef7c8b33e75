"""A small image classifier that waits for its data. The manual's tutorial finds out why; --fixed applies its fix."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

FIXED = "--fixed" in sys.argv


class Images(Dataset):
    def __init__(self):
        self.pixels = torch.randint(256, (2048, 3, 32, 32), dtype=torch.uint8)
        self.labels = torch.randint(10, (2048,))

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        pixels = self.pixels[index]
        if FIXED:  # noqa: SIM108
            image = (pixels / 255) ** 2.2
        else:
            image = torch.tensor([(p / 255) ** 2.2 for p in pixels.flatten().tolist()])
        return image.view(3, 32, 32), self.labels[index]


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 13 * 13, 10),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for images, labels in DataLoader(Images(), batch_size=64):
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
