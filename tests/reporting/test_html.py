"""The report is one page that needs only the runs' folders, and treats their text as text."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from helpers import SHOP, SMALL_MODEL, cli, shop_log, summary, write

HOSTILE = '</script><img src=x onerror="alert(1)"> $\\frac{ {{7*7}} &amp;'
MARKET = "<b>east</b>"
GREEN = "#1a7f4b"


class Page(HTMLParser):
    """The tags, the link targets and the text of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags = []
        self.links = []
        self.text = ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One input has the target's shelves, and the other is noise. The data is gone before any report."""
    folder = tmp_path_factory.mktemp("report")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("GOOD_DIST_CACHE", "cache")
        noise = shop_log(1, ["noise"]).with_columns(pl.col("item").shuffle(0))
        log = pl.concat([shop_log(contexts=[MARKET, "north"]), noise])
        log.with_columns(name=pl.lit(HOSTILE)).write_csv("log.csv")
        job = ["data.source=log.csv", "task.targets=north", *SMALL_MODEL]
        cli("train", *job, "model.name=good", "train.max_steps=60", "run.dir=long")
        cli("train", *job, "model.name=gcn", "train.max_steps=1", "run.dir=short")
        shutil.rmtree("cache")
        Path("log.csv").unlink()
    return folder


def test_the_page_stands_alone_and_keeps_text_as_text(runs):
    cli("report", runs / "long")
    page = Page(runs / "long" / "report.html")
    assert all(link.startswith("#") for link in page.links)
    assert page.tags.count("script") == 2  # the lists, and their search
    assert page.tags.count("svg") == 3
    assert not {"img", "b", "link"} & set(page.tags)
    assert HOSTILE in page.text
    assert MARKET in page.text
    headings = [
        "The forecast is for",
        "simple rule",
        "all 40 products in north",
        "On the test links of north",
    ]
    headings += ["Learning", "ROC\n", "The data", "leans on"]
    assert sorted(headings, key=page.text.index) == headings
    assert f"{summary(runs / 'long')['test']['north']['ndcg@20']:.4f}" in page.text


def test_insights_hold_the_models_roc_curve_and_input_importance(runs):
    insights = json.loads((runs / "long" / "insights.json").read_text())
    false_positive_rate, true_positive_rate = insights["roc"]["north"]["model"]
    roc_auc = summary(runs / "long")["test"]["north"]["roc_auc"]
    assert np.trapezoid(true_positive_rate, false_positive_rate) == pytest.approx(roc_auc, abs=2e-3)
    assert insights["leaning"][MARKET] > insights["leaning"]["noise"]


def test_a_report_on_several_runs_compares_them_and_names_a_loss(runs):
    cli("report", runs / "long", runs / "short", "--out=both.html")
    text = " ".join(Page("both.html").text.split())
    assert "short. On the test links of north, gcn loses to" in text
    assert "train.max_steps601" in text.replace(" ", "")
    assert "differ in their data" not in text


@pytest.mark.parametrize(
    ("value", "interval", "style"),
    [(2, [0.1, 0.2], "win"), (2, [-0.1, 0.2], "unclear"), (2, None, "unclear"), (-1, [-0.2, -0.1], "loss")],
)
def test_a_verdict_is_green_only_for_a_clear_gain_on_every_metric(runs, value, interval, style):
    shutil.copytree(runs / "long", "run")
    stored = summary("run")
    stored["test"]["north"] |= {"baskets@10": value, "affinity@10": 2, "cart@10": 2}
    for metric, gain in stored["leads"]["test"]["north"].items():
        gain["interval"] = interval if metric == "baskets@10" else [0.1, 0.2]
    Path("run/summary.json").write_text(json.dumps(stored))
    cli("report", "run", "--out=report.html")

    lines = Path("report.html").read_text(encoding="utf-8").splitlines()
    assert any(line.startswith(f'<p class="verdict {style}">') for line in lines)
    assert f'<div class="verdict {style}">' in lines  # in plain words
    green_rules = [line for line in lines if line.startswith(".verdict") and GREEN in line]
    assert [rule.split()[0] for rule in green_rules] == [".verdict.win"]


def test_a_report_on_a_forecast_of_rates_shows_its_reliability_and_does_without_the_export():
    shop_log().with_columns(name=pl.lit(HOSTILE)).write_csv("log.csv")
    cli("train", *SHOP, "train.max_steps=2", "run.dir=run")
    insights = json.loads(Path("run/insights.json").read_text())
    assert insights["reliability"]["north"]["promised"]
    for row in insights["sample"]:
        row |= {"baskets": 1909.2, "confidence": 0.25, "lift": 2.54}
    Path("run/insights.json").write_text(json.dumps(insights))
    shutil.rmtree("run/forecast")

    cli("report", "run")
    page = Page("run/report.html")
    text = " ".join(page.text.split())
    assert page.tags.count("svg") == 4
    assert "holds only a sample" in text
    assert '"1,909","2.5"' in text
    assert f"The commonest partner in north, on the test links: {HOSTILE} (" in text
    assert "should be near 1" in text


def test_only_a_report_is_overwritten_and_only_a_run_is_read(runs):
    write("mine.html", "<p>mine</p>")
    assert "is not a report" in cli("report", runs / "long", "--out=mine.html", ok=False)
    assert "is not a run" in cli("report", runs, ok=False)
