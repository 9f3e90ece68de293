"""Train the `fashion` sample: a small MobileNetV3-style classifier on Fashion-MNIST.

Needs PyTorch and the data set, which Debian packages as `dataset-fashion-mnist`:

    python sample_models/make_fashion.py /usr/share/datasets/fashion-mnist
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import torch
from torch import nn

HERE = Path(__file__).parent
EPOCHS = 8
BATCH = 128
SHIPPED_IMAGES = 1000


def conv(
    channels: int, out: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> list[nn.Module]:
    layer = nn.Conv2d(channels, out, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(out)]


class SqueezeExcite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.gate(x)


class Bottleneck(nn.Module):
    """MobileNetV3's block. The 5x5 ones use HardSwish and squeeze-excite, as in the paper."""

    def __init__(self, channels: int, wide: int, out: int, kernel: int, stride: int) -> None:
        super().__init__()
        activation = nn.Hardswish if kernel == 5 else nn.ReLU
        self.expand = nn.Sequential(*conv(channels, wide), activation())
        self.depthwise = nn.Sequential(*conv(wide, wide, kernel, stride, wide), activation())
        self.se = SqueezeExcite(wide) if kernel == 5 else nn.Identity()
        self.project = nn.Sequential(*conv(wide, out))
        self.residual = stride == 1 and channels == out

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = self.project(self.se(self.depthwise(self.expand(x))))
        return x + y if self.residual else y


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*conv(1, 16, 3), nn.Hardswish())
        self.block1 = Bottleneck(16, 32, 24, kernel=3, stride=2)
        self.block2 = Bottleneck(24, 72, 40, kernel=5, stride=2)
        self.block3 = Bottleneck(40, 120, 40, kernel=5, stride=1)
        self.head = nn.Sequential(
            *conv(40, 160), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        )
        self.classify = nn.Linear(160, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.classify(self.head(self.block3(self.block2(self.block1(self.stem(x))))))


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header).copy()

    return read("images-idx3", 16).reshape(-1, 1, 28, 28), read("labels-idx1", 8)


def train(images: torch.Tensor, labels: torch.Tensor) -> Classifier:
    network = Classifier().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    steps = EPOCHS * -(-len(images) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for epoch in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(network(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)
    return network.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description="Train and export the fashion sample.")
    parser.add_argument("data", type=Path, help="folder with the four Fashion-MNIST .gz files")
    folder = parser.parse_args().data
    torch.manual_seed(0)
    images, labels = read_split(folder, "train")
    network = train(torch.tensor(images) / 255, torch.tensor(labels).long())

    images, labels = read_split(folder, "t10k")
    with torch.no_grad():
        scores = torch.cat([network(part / 255) for part in torch.tensor(images).split(500)])
    print(f"top-1 on {len(labels)} test images: {(scores.argmax(1).numpy() == labels).mean():.2%}")
    torch.onnx.export(
        network,
        (torch.zeros(1, 1, 28, 28),),
        HERE / "fashion.onnx",
        input_names=["image"],
        output_names=["logits"],
        opset_version=17,
        dynamo=False,
    )
    np.savez_compressed(
        HERE / "fashion.npz", pixels=images[:SHIPPED_IMAGES], labels=labels[:SHIPPED_IMAGES]
    )


if __name__ == "__main__":
    main()
