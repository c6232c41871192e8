"""A backtest judges each season's exported forecast, which has seen nothing of that season or later ones."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import good_dist
from helpers import SHOP, SMALL_JOB, SMALL_MODEL, SMALL_PAIRS, chain_log, cli, shop_log, summary

DAYS = ["2023-11-01", "2024-01-01"]
JOB = ["--seasons=2", *SHOP, "train.max_steps=4", "train.validate_every=2", "run.dir=test"]


def results(folder="test"):
    return json.loads(Path(folder, "backtest.json").read_text())


def outcome(day, folder="test"):
    stored = json.loads(Path(folder, day, "outcome.json").read_text())
    del stored["key"]
    return stored


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder of a backtest, with its log, and what it printed. Its run is long enough to be refitted."""
    folder = tmp_path_factory.mktemp("backtest")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr("good_dist.tasks.job.SHORTEST_REFITTED_RUN", 1)
        shop_log(seasons=7).write_csv("log.csv")
        return folder, cli("backtest", *JOB, "train.max_steps=5")


def test_it_gives_each_seasons_lead_and_an_interval_across_them_on_one_screen(finished):
    folder, output = finished
    stored = results(folder / "test")
    assert [season["first_day"] for season in stored["seasons"]] == DAYS
    assert len(output.splitlines()) <= 24

    lead = stored["overall"]["leads"]["cart@10"]
    figures = [season["metrics"] for season in stored["seasons"]]
    gains = [season["model"]["cart@10"] - season[lead["baseline"]]["cart@10"] for season in figures]
    assert lead["lead"] == pytest.approx(np.mean(gains))
    assert lead["interval"] == pytest.approx(list(stats.ttest_1samp(gains, 0).confidence_interval()))

    page = (folder / "test" / "report.html").read_text(encoding="utf-8")
    for shown in (output, page):
        assert all(f"{season['model']['cart@10']:.4f}" in shown for season in figures)
        assert all(sentence in shown for sentence in stored["verdict"])
    table = pl.read_csv(folder / "test" / "backtest.csv").filter(scorer="model")
    assert table["cart@10"].to_list() == pytest.approx([season["model"]["cart@10"] for season in figures])


def test_the_figure_is_that_of_the_refitted_lists_that_a_user_would_have_served(finished):
    folder, _ = finished
    run = folder / "test" / DAYS[0]
    assert summary(run)["forecast_step"] > summary(run)["step"]
    lines = shop_log(seasons=7).filter(pl.col("time") >= DAYS[0], pl.col("time") < DAYS[1], context="north")
    pairs = lines.join(lines, on="basket").filter(pl.col("item") != pl.col("item_right"))
    counts = pairs.group_by(src="item", dst="item_right").len()

    def discounted(rows):
        return (rows["len"] / (rows["rank"] + 1).log(2)).sum()

    served = good_dist.load(run).recommend(by="baskets").join(counts, on=["src", "dst"])
    best = counts.with_columns(rank=pl.col("len").rank("ordinal", descending=True).over("src"))
    expected = discounted(served) / discounted(best.filter(pl.col("rank") <= 10))
    assert outcome(DAYS[0], folder / "test")["metrics"]["model"]["baskets@10"] == pytest.approx(expected)


@pytest.mark.parametrize("pooled", [False, True])
def test_scrambling_later_rows_changes_no_earlier_season(pooled):
    """The later rows get other products, new ones and a new market, and come first in the file."""
    log = chain_log(markets=10, seasons=7, opening={9: 5}) if pooled else shop_log(seasons=7)
    log = log.with_columns(pl.col("time").cast(pl.String))
    job = [argument for argument in JOB if not (pooled and argument.startswith("task."))]
    job.append("evaluation.max_markets=2")
    is_late = pl.col("time") >= DAYS[1]
    is_changed = pl.int_range(pl.len()) % 3 == 0
    scrambled = log.filter(is_late).with_columns(
        item=pl.when(is_changed).then("0new" + pl.col("item")).otherwise(pl.col("item").shuffle(0)),
        context=pl.when(pl.col("basket").hash() % 2 == 0).then(pl.lit("a")).otherwise("context"),
    )
    log.write_csv("log.csv")
    assert "1 of 2 seasons are done" in cli("backtest", *job, "--only=1")
    pl.concat([scrambled.reverse(), log.filter(~is_late)]).write_csv("log.csv")
    cli("backtest", *job, "--only=1", "run.dir=scrambled")

    assert outcome(DAYS[0], "scrambled") == outcome(DAYS[0])
    assert summary(f"scrambled/{DAYS[0]}") == summary(f"test/{DAYS[0]}")
    assert outcome(DAYS[0])["markets"] == (2 if pooled else 1)
    assert outcome(DAYS[0])["judged_share"] == (0.9 if pooled else 1)


def test_one_shop_is_judged_without_the_products_that_it_launched_in_the_season():
    log = shop_log(contexts=["north"]).drop("context")
    launched = log.filter(pl.col("time") >= DAYS[0]).unique("basket").with_columns(item=pl.lit("new"))
    job = ["--seasons=1", "data.source=log.csv", *SMALL_PAIRS, "train.max_steps=2"]
    log.write_csv("log.csv")
    assert "gives no interval" in cli("backtest", *job, "run.dir=test", "wandb.mode=offline")
    pl.concat([log, launched]).write_csv("log.csv")
    cli("backtest", *job, "run.dir=launched")

    assert outcome(DAYS[0], "launched")["metrics"] == outcome(DAYS[0])["metrics"]
    assert outcome(DAYS[0], "launched")["judged_share"] < 0.8
    (logged,) = Path("test/wandb").glob("offline-run-*/*.wandb")
    assert b"backtest/lead/cart@10/mean" in logged.read_bytes()
    assert b"backtest/seasons" in logged.read_bytes()


def test_it_resumes_after_a_stop_and_redoes_only_what_has_changed():
    log = shop_log(seasons=7)
    is_closed = (pl.col("context") == "north") & (pl.col("time") >= DAYS[1])
    log.filter(~is_closed).write_csv("log.csv")
    job = [*JOB, *SMALL_MODEL, "model.window=1"]
    Path("stop").touch()
    assert "resumes the backtest" in cli("backtest", *job, "run.stop_file=stop")
    assert "has not finished" in cli("report", "test", ok=False)
    assert f"No target had links in the seasons from {DAYS[1]}" in cli("backtest", *job)
    assert "Resuming after step 1" in Path("test", DAYS[0], "output.log").read_text()

    first = results()
    shutil.rmtree(Path("test", DAYS[1]))
    output = cli("backtest", *job)
    assert "Season 2 of 2" in output
    assert "Season 1 of 2" not in output
    assert results() == first
    assert "Season 1 of 2" in cli("backtest", *job, "--only=1", "evaluation.top=5")
    assert "ndcg@5" in outcome(DAYS[0])["metrics"]["model"]
    assert "holds another run" in cli("backtest", *job, "train.seed=1", ok=False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--seasons=6"], "leaves none to learn from, as the log has 6"),
        (["--seasons=4"], f"The season from {date(2023, 5, 1)} cannot be forecast"),
        (["--only=3"], "--only 3 is beyond --seasons 2"),
        (["train.start_from=old"], "may have seen the tested seasons"),
        (["task.targets=nroth"], 'Did you mean "north"?'),
        ([*SMALL_JOB], "this data has none"),
        (["run.dir=."], "would overwrite its report.html"),
    ],
)
def test_what_cannot_be_backtested_is_refused_before_anything_is_written(arguments, message):
    shop_log().write_csv("log.csv")
    Path("report.html").write_text("mine")
    assert message in cli("backtest", *JOB, *arguments, ok=False)
    assert not Path("test").exists()
