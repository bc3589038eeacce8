"""Trains ResNet-50 on folders of images, straight from a bucket, the store or a disk.

    python train_resnet50.py s3://data/imagenet/train/ --checkpoint resnet50.pt
    torchrun --nproc-per-node 8 train_resnet50.py s3://data/imagenet/train/ --checkpoint resnet50.pt

Kill it at any time. It goes on from its checkpoint, also with another number of GPUs.
"""

import argparse
import os
from pathlib import Path

import torch
import torchvision

import tensorwell as tw

BATCH_SIZE = 256
IMAGES = tw.Images(224, train=True, dtype=torch.bfloat16, channels_last=True)


class Trainer:
    def __init__(self, classes: int) -> None:
        torch.backends.cudnn.benchmark = True
        self.model = torchvision.models.resnet50(num_classes=classes)
        self.model.to("cuda", memory_format=torch.channels_last)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.1, 0.9, weight_decay=1e-4)
        self.forward: torch.nn.Module = self.model
        if torch.distributed.is_initialized():
            self.forward = torch.nn.parallel.DistributedDataParallel(self.model)

    def step(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(self.forward(images), labels)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def save(parts: dict, path: Path) -> None:
    if os.environ.get("RANK", "0") == "0":
        torch.save({name: part.state_dict() for name, part in parts.items()}, f"{path}.new")
        Path(f"{path}.new").replace(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("url")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--checkpoint", type=Path)
    parser.add_argument("--save-every", type=int, default=1000, metavar="STEPS")
    arguments = parser.parse_args()
    if "RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl")

    loader = tw.Loader(arguments.url, BATCH_SIZE, drop_last=True, decode=IMAGES)
    trainer = Trainer(len(loader.classes))
    parts = {"model": trainer.model, "optimizer": trainer.optimizer, "loader": loader}
    if arguments.checkpoint and arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint, map_location="cuda").items():
            parts[name].load_state_dict(state)

    for epoch in range(loader.epoch, arguments.epochs):
        loader.set_epoch(epoch)
        trainer.optimizer.param_groups[0]["lr"] = 0.1 * 0.1 ** (epoch // 30)
        losses = []
        for batch in loader:
            losses.append(trainer.step(batch.data, batch.labels))
            if arguments.checkpoint and len(losses) % arguments.save_every == 0:
                save(parts, arguments.checkpoint)
        if arguments.checkpoint:
            save(parts, arguments.checkpoint)
        stats = loader.stats()
        print(
            f"epoch {epoch}: {len(losses)} steps, loss {sum(losses) / max(len(losses), 1):.3f},"
            f" {stats['samples_per_second']:,.0f} images/s, {stats['wait_share']:.1%} waiting"
        )


if __name__ == "__main__":
    main()
