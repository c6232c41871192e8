"""A merchandiser's use of the report, in Chromium.

Without that browser these tests skip. With GOOD_DIST_TEST_BROWSER set, they fail instead.
"""

import os
import shutil
from datetime import date

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

import good_dist
from good_dist.reporting.lists import format_amount
from helpers import SMALL_PAIRS, chain_log, cli

HOSTILE = '</script><!--<img src=x onerror="alert(1)"> {{7*7}} &amp;'
MARKET = "</option><b>s0</b>"
NAMES = {"p0": HOSTILE, "p1": "Crème brûlée"}
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if not chromium:
        (pytest.fail if os.environ.get("GOOD_DIST_TEST_BROWSER") else pytest.skip)("needs chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def run(browser, tmp_path_factory):
    """Three stores and a new one. The largest had a craze for p20 with p1 in its last season."""
    folder = tmp_path_factory.mktemp("browser")
    craze = [
        (f"craze{number}", item, "s0", date(2023, 10, 1)) for number in range(40) for item in ("p1", "p20")
    ]
    log = chain_log(markets=3, baskets=30)
    log = pl.concat([log, pl.DataFrame(craze, log.schema, orient="row")])
    log = log.with_columns(pl.col("context").replace("s0", MARKET), name=pl.col("item").replace(NAMES))
    log.write_csv(folder / "log.csv")
    job = [f"data.source={folder}/log.csv", "task.like.opening=s1", *SMALL_PAIRS, "train.max_steps=2"]
    cli("train", *job, f"run.dir={folder}/run")
    cli("report", folder / "run")
    return folder / "run"


@pytest.fixture
def page(browser, run):
    """The report, which must raise no error, open no dialog and ask for no other file."""
    page = browser.new_page(offline=True)
    events = []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda happening: events.append(happening))
    page.goto((run / "report.html").as_uri())
    page.on("request", lambda request: events.append(request))
    yield page
    page.close()
    assert not events


def test_the_search_shows_the_forecasts_own_list_for_the_chosen_market(page, run):
    expect(page.get_by_text("2023-11-01 to 2023-12-31")).to_be_in_viewport()
    expect(page.locator("div.verdict")).to_be_in_viewport()
    expect(page.get_by_label("Find a product")).to_be_in_viewport()
    expect(page.locator(".results tbody")).to_have_count(3)
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(".results tbody")).to_have_count(23)

    page.get_by_label("Find a product").fill("BRULEE creme")
    expect(page.locator("output")).to_have_text("1 of 24 products")
    for market in (MARKET, "s1"):
        page.get_by_label("Market").select_option(label=market)
        partners = good_dist.load(run).recommend("p1", 5, market, reasons=True, details=True)
        rows = page.locator(".results tbody tr:has(td)").all()
        for row, partner in zip(rows, partners.to_dicts(), strict=True):
            product, baskets, lift, reasons = row.locator("td").all_text_contents()
            assert product == f"{partner['dst_name']} {partner['dst']}"
            assert [baskets, lift] == [format_amount(partner["baskets"]), format_amount(partner["lift"])]
            assert reasons == "; ".join(partner["reasons"].split("; ")[:3])

    page.get_by_label("Find a product").fill("p2")
    expect(page.locator(".results tbody th").first).to_have_text("p2 p2")
    page.get_by_label("Find a product").fill("no such thing")
    expect(page.locator("output")).to_have_text("0 of 24 products")


def test_names_stay_text(page):
    page.get_by_label("Find a product").fill("<img")
    expect(page.locator(".results tbody th")).to_have_text(f"{HOSTILE} p0")
    expect(page.locator("img, b")).to_have_count(0)


def test_the_pairs_that_fall_most_follow_the_chosen_market(page, run):
    falling = page.locator(".trends:visible .sides > div").last.locator("tbody tr").first
    expected = good_dist.load(run).score(["p1"], ["p20"], MARKET, details=True)["baskets"].item()
    expect(falling.locator("td")).to_have_text(["Crème brûlée p1p20 p20", "40", f"{expected:.2g}"])
    page.get_by_label("Market").select_option(label="opening")
    expect(page.locator(".trends:visible")).to_contain_text("no last season to compare with")


def test_a_page_with_too_little_room_says_what_it_holds(page, run, monkeypatch, tmp_path):
    monkeypatch.setattr("good_dist.reporting.html.page.MAX_LISTS", 10)
    monkeypatch.setattr("good_dist.reporting.showcase.MAX_MARKETS", 2)
    cli("report", run, "--out=small.html")
    small = page.context.browser.new_page(offline=True)
    small.goto((tmp_path / "small.html").as_uri())
    expect(small.locator(".lists")).to_contain_text("5 of the 24 products, those expected to sell most")
    expect(small.locator(".lists")).to_contain_text("2 of the 4 markets")
    expect(small.locator("option")).to_have_text([MARKET, "opening"])
    expect(small.locator("output")).to_have_text("5 of 5 products")
