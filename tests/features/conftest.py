from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from good_sharding.features import FeatureStore


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A ResNet in a local folder, small enough to encode a thousand images in a moment."""
    import transformers

    folder = tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    shape = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1])
    transformers.ResNetModel(shape).save_pretrained(folder)
    transformers.ConvNextImageProcessorPil(size={"shortest_edge": 16}).save_pretrained(folder)
    return f"--model={folder}"


@pytest.fixture
def picture():
    def draw(seed, path=None, **options):
        colours = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
        image = Image.fromarray(colours).resize((64, 48), Image.Resampling.BICUBIC)
        if path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            image.save(path, **options)
        return image

    return draw


@pytest.fixture
def stored():
    def read(path):
        store = FeatureStore(Path(path))
        blocks = store.read(store.items)
        return {
            store.items[int(p)]: row for places, rows in blocks for p, row in zip(places, rows, strict=True)
        }

    return read
