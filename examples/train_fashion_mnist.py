"""Trains a small network on Fashion-MNIST, fed from the store: one object per image.

It needs PyTorch, and uses a GPU if there is one. It keeps its files and store in --work.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import fashion_mnist
import torch
from torch import nn

import tensorwell as tw


def images_of(batch: tw.Batch) -> torch.Tensor:
    """The files all have one size, so the batch's bytes are a table with a row for each."""
    pixels = batch.data.view(len(batch), -1)[:, len(fashion_mnist.HEADER) :]
    return pixels.reshape(-1, 1, fashion_mnist.SIDE, fashion_mnist.SIDE) / 255


def make_network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


@torch.no_grad()
def accuracy(network: nn.Module, loader: tw.Loader) -> float:
    network.eval()
    hits = [network(images_of(batch)).argmax(1) == batch.labels for batch in loader]
    return torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--work", type=Path, default=Path("build"))
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"

    files = fashion_mnist.unpack(options.work / "fashion-mnist")
    store = options.work / "fashion-store"
    command = ["tensorwell", "import", "--store", store, files, "tw://fashion/"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    train = tw.Loader("tw://fashion/train/", batch_size=256, device=device, store=store)
    test = tw.Loader("tw://fashion/test/", 1000, shuffle=False, device=device, store=store)

    torch.manual_seed(0)
    network = make_network().to(device)
    optimiser = torch.optim.AdamW(network.parameters())
    steps = options.epochs * len(train)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for epoch in range(options.epochs):
        network.train()
        train.set_epoch(epoch)
        for batch in train:
            loss = nn.functional.cross_entropy(network(images_of(batch)), batch.labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1} on {device}: test accuracy {accuracy(network, test):.2%}")
    print(f"training waited {train.stats()['wait_seconds']:.3f} s for data")


if __name__ == "__main__":
    main()
