"""docs/weekly.sh from week to week, and the rules by which `promote` replaces the served forecast."""

import json
import os
import shutil
import subprocess
import sys
from datetime import date
from pathlib import Path

import polars as pl
import pytest

import good_dist
from helpers import ROOT, SMALL_PAIRS, chain_log, cli, summary

JOB = ["task.targets=s0", *SMALL_PAIRS, "train.max_steps=20", "train.warmup_steps=0"]
FIRST_WEEK = "weekly job/runs/week 1.csv"
SECOND_WEEK = "weekly job/runs/week 2.csv"


def sales():
    """s0 has other shelves than three larger stores, so counts that pool all four mislead."""
    others = chain_log(markets=6, seasons=7, baskets=120).filter(pl.col("context").is_in(["s1", "s3", "s5"]))
    return pl.concat([chain_log(markets=1, seasons=7, baskets=60), others])


def run_weekly(log):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [ROOT / "docs" / "weekly.sh", "weekly job", log, *JOB]
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def lists_of(path):
    return good_dist.load(path).recommend()


@pytest.fixture(scope="module")
def weeks(tmp_path_factory):
    """The folder of a job that has run for two weeks, and what it printed in the second."""
    folder = tmp_path_factory.mktemp("weekly")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        sales().filter(pl.col("time") <= date(2024, 1, 7)).write_csv("week 1.csv")
        sales().filter(pl.col("time") <= date(2024, 1, 14)).write_csv("week 2.csv")
        run_weekly("week 1.csv")
        output = run_weekly("week 2.csv")
        assert "is already served" in run_weekly("week 2.csv")
    return folder, output


@pytest.fixture
def served(weeks):
    """A copy of what is served after the second week."""
    return shutil.copytree(weeks[0] / "weekly job" / "served", Path("served"))


def test_a_new_log_is_trained_on_from_last_weeks_run_compared_and_served(weeks):
    folder, output = weeks
    assert f"Starting from the weights of {folder / FIRST_WEEK}" in output
    assert "of the partners stay" in output
    for week in (FIRST_WEEK, SECOND_WEEK):
        assert f"{summary(folder / week)['test']['s0']['cart@10']:.4f}" in output.partition("The lead is")[2]
    assert good_dist.load(folder / "weekly job" / "served").period.first_day == date(2024, 1, 15)
    assert lists_of(folder / "weekly job" / "served").equals(lists_of(folder / SECOND_WEEK))
    assert (folder / "weekly job" / "previous").samefile(folder / SECOND_WEEK)


def test_a_run_that_loses_to_a_baseline_is_not_served(weeks, served):
    """In the last season s0 takes the others' shelves, which its own past cannot tell."""
    log = sales()
    is_late = pl.col("time") >= date(2024, 1, 1)
    swapped = pl.col("context").replace({"s0": "s1", "s1": "s0"})
    log.with_columns(context=pl.when(is_late).then(swapped).otherwise("context")).write_csv("log.csv")
    cli("train", *JOB, "data.source=log.csv", f"train.start_from={weeks[0] / SECOND_WEEK}", "run.dir=run")
    output = cli("promote", "run", "--to=served", ok=False)
    assert "served stays as it is: good-pairs loses to" in output
    assert lists_of(served).equals(lists_of(weeks[0] / SECOND_WEEK))


@pytest.mark.parametrize(
    ("interval", "is_noise"), [([-0.2, 0.1], True), ([-0.2, -0.1], False), (None, False)]
)
def test_only_a_shortfall_that_may_be_noise_can_be_tolerated(weeks, interval, is_noise):
    shutil.copytree(weeks[0] / SECOND_WEEK, "run")
    stored = summary("run")
    stored["overall"]["test"]["model"]["cart@10"] = 0
    stored["overall_leads"]["test"]["cart@10"]["interval"] = interval
    Path("run/summary.json").write_text(json.dumps(stored))
    cli("promote", "run", "--to=served", ok=False)
    cli("promote", "run", "--to=served", "--tolerate-noise", ok=is_noise)
    assert Path("served").exists() == is_noise


def test_an_older_forecast_an_export_and_a_folder_of_other_files_are_refused(weeks, served):
    assert "the new one is for 2024-01-08" in cli("promote", weeks[0] / FIRST_WEEK, "--to=served", ok=False)
    assert "is not a finished run" in cli("promote", served, "--to=other", ok=False)
    Path("mine").mkdir()
    Path("mine/notes.txt").write_text("mine")
    cli("promote", weeks[0] / SECOND_WEEK, "--to=mine", ok=False)
    assert [path.name for path in Path("mine").iterdir()] == ["notes.txt"]
