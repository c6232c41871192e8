"""What any release has stored keeps opening. A sample is never made again."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest

import good_dist
from good_sharding.features import FeatureStore
from good_sharding.images import read_shard
from good_sharding.partition import Partition
from good_sharding.snapshots import Dataset
from helpers import ODD_IDS, SAMPLE_JOB, TINY_MODEL, cli, dataset_of, edges_of, steps, summary

SWEEP = ["sweep", "--config=sweep/best.yaml", "--search=model.dropout=0..0.5", "--trials=1", "run.dir=sweep"]


@pytest.fixture(params=["version-1", "version-2"])
def expected(request, monkeypatch):
    """Unpack a release's samples into the test's folder, and return what they should hold."""
    shutil.unpack_archive(Path(__file__).with_name(f"{request.param}.zip"))
    monkeypatch.setenv("GOOD_DIST_CACHE", "cache")
    return json.loads(Path("expected.json").read_text())


def test_the_dataset_its_partitions_the_features_and_the_shards_open(expected):
    dataset = Dataset(Path(expected["dataset"]))
    assert sum(edges_of(dataset).values()) == expected["weight"]
    partitions = [Partition(path.parent) for path in Path("cache").rglob("owners.npy")]
    assert {len(partition.owners) for partition in partitions} == {dataset.nodes}

    features = FeatureStore(Path("features.zarr"))
    ((_, vectors),) = features.read(features.items)
    written = {item: [number, number % 2] for number, item in enumerate(ODD_IDS)}
    assert dict(zip(features.items, vectors.tolist(), strict=True)) == written
    assert [image.item for image in read_shard(Path("shards/images-000000.tar"), None)] == ["a.b"]


@pytest.mark.parametrize(
    ("expected", "run"),
    [*product(["version-1", "version-2"], ["good", "good-pairs"]), ("version-2", "pooled")],
    indirect=["expected"],
)
def test_a_run_scores_as_it_did_and_is_evaluated_reported_and_resumed(expected, run):
    scores = good_dist.load(run).score(ODD_IDS, ODD_IDS[::-1])["score"]
    assert scores.to_list() == pytest.approx(expected[run], abs=1e-5)
    cli("export", run, "--out=again", "data.source=log.csv")
    scores = good_dist.load("again").score(ODD_IDS, ODD_IDS[::-1])["score"]
    assert scores.to_list() == pytest.approx(expected[run], abs=0.02)
    popularity = summary(run)["baselines"]["validation"]["north"]["popularity"]
    assert f"{popularity['roc_auc']:.4f}" in cli("evaluate", run)
    cli("report", run)
    assert "Resuming after step 4" in cli("train", f"--config={run}/config.yaml", "train.max_steps=5")
    assert len(steps(run)) == 5


@pytest.mark.parametrize("expected", ["version-1"], indirect=True)
def test_the_command_that_started_a_run_with_calendar_seasons_goes_on_resuming_it(expected):
    shutil.rmtree("cache")
    command = ["train", *SAMPLE_JOB, *TINY_MODEL, "model.name=good", "run.dir=good"]
    assert "Resuming after step 4" in cli(*command, "train.max_steps=5")
    assert "Resuming after step 5" in cli(*command, "train.max_steps=6")
    assert summary("good")["seasons"] == {"validation": "2023-09-01"}
    assert str(good_dist.load("good").period) == "2023-11-01 to 2023-12-31"


@pytest.mark.parametrize("expected", ["version-1"], indirect=True)
def test_a_run_with_calendar_seasons_is_not_evaluated_on_others(expected):
    cli("evaluate", "good", "data.season_start=2023-01-01")
    assert "the data's fingerprint" in cli("evaluate", "good", "data.season_start=null", ok=False)


@pytest.mark.parametrize(
    ("folder", "command"),
    [
        ("good", ["evaluate", "good"]),
        ("good", ["report", "good"]),
        ("good/checkpoints/step-00000004", ["train", "--config=good/config.yaml"]),
        ("good/forecast", ["recommend", "good", "--out=top.csv"]),
        ("good/forecast", ["export", "good-pairs", "--out=good/forecast"]),
        ("features.zarr", ["evaluate", "good-pairs"]),
        ("shards", ["features", "shards", "--out=new.zarr"]),
        ("sweep", SWEEP),
        ("dataset", ["prepare", "data.source=log.csv"]),
    ],
    ids=lambda argument: argument if isinstance(argument, str) else argument[0],
)
def test_a_newer_version_is_refused_by_name(expected, folder, command):
    manifest = Path(dataset_of("log.csv").path if folder == "dataset" else folder, "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    assert "of format version 99" in cli(*command, ok=False)
    assert json.loads(manifest.read_text())["version"] == 99


@pytest.mark.parametrize("expected", ["version-1"], indirect=True)
def test_the_command_that_started_a_link_model_resumes_it_and_starts_others_from_it(expected):
    command = ["train", *SAMPLE_JOB, *TINY_MODEL, "data.features=features.zarr"]
    assert "Resuming after step 4" in cli(*command, "run.dir=good-pairs", "train.max_steps=5")
    assert "Resuming after step 5" in cli(*command, "run.dir=good-pairs", "train.max_steps=6")
    assert "Starting from the weights" in cli(*command, "run.dir=next", "train.start_from=good-pairs")
    cli(*command, "run.dir=fresh")
    assert [good_dist.load(run).has_rates for run in ("good-pairs", "next", "fresh")] == [False, False, True]
