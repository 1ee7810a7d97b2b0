"""Trains a small image model on JPEGs that the worker decodes, crops and flips.

The task is to tell which of two photographs a patch comes from. They ship with scikit-learn, and
were taken by danielbuechele and vultilion (CC BY 2.0).
"""

import io
import tempfile
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import lancefeed
from local_worker import serving

PATCH = 160


def write_patches(path: Path) -> None:
    rng, rows = np.random.default_rng(0), []
    for label, photo in enumerate(load_sample_images().images):
        for top, left in rng.integers(0, np.array(photo.shape[:2]) - PATCH, (400, 2)):
            file = io.BytesIO()
            Image.fromarray(photo[top : top + PATCH, left : left + PATCH]).save(file, "JPEG")
            rows.append({"image": file.getvalue(), "label": label})
    lance.write_dataset(pa.Table.from_pylist(rows), path)


def train(uri: str) -> float:
    training, held_out = lancefeed.Feed(uri).random_split([0.8, 0.2])
    training = training.shuffle().decode_image("image", 32, crop="random", flip=True).batch(32)
    held_out = held_out.decode_image("image", 32).batch(len(held_out))

    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2)
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.02)

    def scores(batch: dict) -> torch.Tensor:
        return model(batch["image"].permute(0, 3, 1, 2) / 127.5 - 1)

    for batch in training.repeat(5).to_torch():
        optimizer.zero_grad()
        nn.functional.cross_entropy(scores(batch), batch["label"]).backward()
        optimizer.step()
    (batch,) = held_out.to_torch()
    return (scores(batch).argmax(1) == batch["label"]).float().mean().item()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        write_patches(Path(root, "patches.lance"))
        with serving(root) as url:
            print(f"held-out accuracy: {train(f'{url}/patches'):.3f}")
