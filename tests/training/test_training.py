"""Training on one rank: what it learns, what it may see, when it stops, and how it resumes."""

import itertools
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from filelock import FileLock
from sklearn.metrics import ndcg_score

import good_dist
from good_dist.evaluation.context_results import evaluate_scorer
from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.evaluator import Evaluator
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.families.paper.scorer import link_scorer
from good_dist.runs.progress import Progress
from good_dist.runs.restore import restore_run
from good_sharding.snapshots import Snapshot
from helpers import (
    SMALL_JOB,
    SMALL_MODEL,
    cli,
    dense,
    edge_list,
    job_of,
    losses,
    model_of,
    numbers_of,
    shop_log,
    steps,
    summary,
    write,
)

SHOP = ["data.source=log.csv", "task.targets=north", "train.max_steps=20", *SMALL_MODEL]


@pytest.mark.parametrize("overrides", [[], ["data.synthetic.features=16"]], ids=["embeddings", "features"])
def test_good_learns_the_planted_signal_that_counting_misses(overrides):
    cli("train", "data.source=synthetic", "model.name=good", *overrides, "train.max_steps=70", "run.dir=run")
    result = summary("run")
    best_baseline = max(baseline["roc_auc"] for baseline in result["baselines"]["test"]["c4"].values())
    assert result["test"]["c4"]["roc_auc"] > max(best_baseline + 0.03, 0.85)
    assert result["test"]["c4"]["accuracy"] > 0.75


def test_bf16_follows_fp32():
    for precision in ("fp32", "bf16"):
        cli("train", *SMALL_JOB, "train.max_steps=20", f"train.precision={precision}", f"run.dir={precision}")
    assert losses("bf16") != losses("fp32")
    assert losses("bf16") == pytest.approx(losses("fp32"), abs=0.02)


def test_training_stops_early_and_keeps_the_best_weights():
    output = cli("train", *SMALL_JOB, "train.validate_every=5", "train.patience=2", "run.dir=run")
    validated = [line for line in steps("run") if "validation" in line]
    validations = {line["step"]: line["validation"]["c4"]["roc_auc"] for line in validated}
    best = max(validations, key=validations.get)
    assert len(steps("run")) == best + 10
    assert summary("run")["validation"]["c4"]["roc_auc"] == pytest.approx(validations[best])
    model, progress = restore_run("run")
    restored = Evaluator(model.job, model.book).evaluate(model, progress)
    assert numbers_of(restored.summary.to_json()) == pytest.approx(numbers_of(summary("run")))
    assert "links/s" in output
    assert "\x1b" not in output


def test_the_test_season_has_no_effect_on_training_or_validation():
    log = shop_log()
    log.write_csv("log.csv")
    cli("train", *SHOP, "run.dir=a")
    is_test_season = pl.col("time") >= "2023-11-01"
    shuffled = pl.when(is_test_season).then(pl.col("item").shuffle(seed=1)).otherwise("item")
    log.with_columns(item=shuffled).write_csv("log.csv")
    cli("train", *SHOP, "run.dir=b")
    assert losses("a") == losses("b")
    assert summary("a")["validation"] == summary("b")["validation"]
    assert summary("a")["test"] != summary("b")["test"]


@pytest.mark.parametrize("at_once", [1, 2**23])
def test_a_constant_scorer_gets_chance_at_any_batch_size(monkeypatch, at_once):
    monkeypatch.setattr("good_dist.retrieval.interface.RANKED_AT_ONCE", at_once)
    model = model_of(*SMALL_JOB)
    constant = link_scorer(torch.zeros(300, 1), "dot", {"offset": torch.zeros(())}, False, 2)
    evaluation_set = EvaluationSet(HeldOutSeason(model.job, model.book, 5), Snapshot("c4", 5))
    scored = evaluate_scorer(evaluation_set, constant, threshold=0).metrics
    degrees = (dense(model.job.dataset, Snapshot("c4", 5)) > 0).sum(1)
    assert scored["roc_auc"] == 0.5
    assert scored["mrr"] == pytest.approx(np.mean((degrees[degrees > 0] + 1) / 300))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_target_with_one_pair_in_a_batch_trains(precision):
    rows = []
    for context, season, src, distance in itertools.product("xy", range(5), range(12), (1, 2)):
        rows.append((src, src + distance, context, season))
    rows += [(0, 5, "tiny", season) for season in range(5)]
    source = edge_list(rows)
    job = [f"data.source={source}", "data.kind=edges", "task.targets=[y, tiny]", "train.max_steps=5"]
    cli("train", *job, *SMALL_MODEL, f"train.precision={precision}", "run.dir=run")
    assert np.isfinite(losses("run")).all()
    assert good_dist.load("run").recommend(context="tiny")["score"].is_finite().all()


def test_the_forecast_reads_the_last_season():
    log = shop_log()
    log.write_csv("log.csv")
    cli("train", *SHOP, "run.dir=a")
    log.filter((pl.col("time") < "2023-11-01") | (pl.col("context") != "east")).write_csv("log.csv")
    cli("train", *SHOP, "run.dir=b")
    assert summary("a") == summary("b")
    assert not good_dist.load("a").recommend().equals(good_dist.load("b").recommend())


def test_the_popularity_and_count_baselines_equal_their_formulas():
    cli("train", *SMALL_JOB, "train.max_steps=1", "run.dir=run")
    dataset = job_of(*SMALL_JOB).dataset
    inputs = ["c1", "c2", "c3"]
    sales = sum(dense(dataset, Snapshot(context, 4)).sum(1, dtype=float) for context in inputs)
    counts = sum(dense(dataset, Snapshot(context, season)) for context in inputs for season in (2, 3, 4))
    links = dense(dataset, Snapshot("c4", 5)) > 0
    for name, scores in {"popularity": np.outer(sales, sales), "co_purchase_count": counts}.items():
        np.fill_diagonal(scores, -1)
        expected = ndcg_score(links[links.any(1)], scores[links.any(1)], k=20)
        assert summary("run")["baselines"]["test"]["c4"][name]["ndcg@20"] == pytest.approx(expected, abs=1e-3)


def test_a_log_with_no_test_season_and_a_product_never_sold_still_forecasts():
    shop_log(seasons=5).write_csv("log.csv")
    write("catalog.csv", "item,name\np1,Tea\nzzz,Never sold")
    assert "no test" in cli("train", *SHOP, "data.catalog=catalog.csv", "run.dir=run")
    assert summary("run")["test"] == {}
    assert good_dist.load("run").recommend("zzz")["score"].is_finite().sum() == 10


def test_a_resumed_run_equals_an_unbroken_one():
    """Three batches make an epoch, so the run resumes in the middle of one."""
    cli("train", *SMALL_JOB, "train.max_steps=20", "run.dir=unbroken")
    cli("train", *SMALL_JOB, "train.max_steps=10", "run.dir=resumed")
    with Path("resumed/metrics.jsonl").open("a") as log:
        log.write('{"step": 11, "loss": 9}\n{"step": 12, "lo')  # as a kill after the checkpoint leaves it
    assert "Resuming after step 10" in cli("train", "--config", "resumed/config.yaml", "train.max_steps=20")
    assert losses("resumed") == losses("unbroken")
    assert summary("resumed") == summary("unbroken")
    for name in ("weights", "optimiser", "rows-0"):
        file = f"checkpoints/step-00000020/{name}.safetensors"
        assert Path("resumed", file).read_bytes() == Path("unbroken", file).read_bytes()


def test_the_closing_validation_is_forgotten_when_max_steps_is_raised():
    shop_log().write_csv("log.csv")
    cli("train", *SHOP, "train.max_steps=6", "run.dir=straight")
    for max_steps in range(1, 7):
        cli("train", *SHOP, f"train.max_steps={max_steps}", "run.dir=extended")
        assert summary("extended")["step"] == max_steps
    assert summary("extended") == summary("straight")


def test_negatives_that_cannot_be_used_are_refused():
    shop_log().write_csv("log.csv")
    settings = [*SHOP, "negatives.file=n.csv", "negatives.mix.file=1"]
    write("n.csv", "src,dst\np1,p1")
    assert "finds no non-link" in cli("train", *settings, ok=False)
    write("n.csv", "src,dst,context\np1,p2,North")
    assert 'Did you mean "north"' in cli("train", *settings, ok=False)


def test_other_settings_get_another_default_folder():
    for seed in (0, 0, 1):
        cli("train", *SMALL_JOB, "train.max_steps=1", f"train.seed={seed}")
    first, second = Path("runs").iterdir()
    assert losses(first) != losses(second)


def test_a_run_folder_in_use_is_never_overwritten():
    shop_log().write_csv("log.csv")
    cli("train", *SHOP, "run.dir=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    refusal = cli("train", *SHOP, "model.dropout=0.1", "run.dir=run", ok=False)
    assert "model.dropout was 0.3 and is now 0.1" in refusal
    with FileLock("run/.lock"):
        assert "Another job" in cli("train", *SHOP, "run.dir=run", ok=False)
    shop_log(seed=1).write_csv("log.csv")
    assert "the data's fingerprint" in cli("train", *SHOP, "run.dir=run", ok=False)
    assert "the data's fingerprint" in cli("evaluate", "run", ok=False)
    assert before == {path: path.read_bytes() for path in before}
    write("config.yaml", "mine")
    assert "would overwrite its config.yaml" in cli("train", *SHOP, "run.dir=.", ok=False)


def test_a_terminal_gets_a_progress_bar():
    reader, terminal = pty.openpty()
    command = [sys.executable, "-m", "good_dist", "train", *SMALL_JOB, "train.max_steps=10"]
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm", "COLUMNS": "100"}):
        os.close(terminal)
        screen = b""
        while b"For more" not in screen:
            screen += os.read(reader, 4096)
    os.close(reader)
    assert all(text in screen.decode(errors="ignore") for text in ("━", "links/s", "left"))


def test_a_worse_validation_within_the_least_steps_is_still_the_best_and_uses_no_patience():
    progress = Progress()
    for score in (0.5, 0.4, 0.3, 0.2):
        progress.advance()
        progress.record(score, is_scheduled=True, min_steps=3)
    assert (progress.best, progress.stale) == (3, 1)
