"""Stores a tiny sample of every format as this release writes it. Run it once for each new version.

python tests/samples/make.py tests/samples/version-3.zip
"""

import contextlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from PIL import Image

import good_dist
from helpers import ODD_IDS, SAMPLE_JOB, TINY_MODEL, cli, dataset_of, edges_of, shop_log, write

RUNS = {
    "good-pairs": ["data.features=features.zarr"],
    "pooled": ["model.towers=1"],
    "good": ["model.name=good"],
}


def make():
    """Fill the current folder with the samples, and with expected.json, which says what they hold."""
    os.environ["GOOD_DIST_CACHE"] = "cache"
    shop_log(contexts=("east", "north"), seasons=5, baskets=12).write_csv("log.csv")
    vectors = [f"{item},{number} {number % 2}" for number, item in enumerate(ODD_IDS)]
    write("vectors.csv", "\n".join(["item,vector", *vectors]))
    cli("features", "vectors.csv", "--out=features.zarr")
    Path("images").mkdir()
    Image.new("RGB", (2, 2), "red").save("images/a.b.png")
    cli("pack", "images", "--out=shards")
    cli("partition", *SAMPLE_JOB, "graph.parts=2", "graph.partition=random")
    cli("sweep", *SAMPLE_JOB, *TINY_MODEL, "--search=model.dropout=0..0.5", "--trials=1", "run.dir=sweep")
    shutil.rmtree("sweep/trial-0")
    dataset = dataset_of("log.csv")
    expected = {"dataset": str(dataset.path), "weight": sum(edges_of(dataset).values())}
    for name, settings in RUNS.items():
        cli("train", *SAMPLE_JOB, *TINY_MODEL, *settings, f"run.dir={name}")
        expected[name] = good_dist.load(name).score(ODD_IDS, ODD_IDS[::-1])["score"].to_list()
    Path("expected.json").write_text(json.dumps(expected))
    for config in Path().rglob("*.yaml"):  # with relative paths, the samples open in any folder
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))


if __name__ == "__main__":
    archive = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        make()
        shutil.make_archive(str(archive.with_suffix("")), "zip")
