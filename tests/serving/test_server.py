"""`good-dist serve`, as a real process on loopback."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import polars as pl
import pytest
from fastapi import HTTPException
from polars.testing import assert_frame_equal

import good_dist
from good_dist.serving.server import schemas
from good_dist.serving.server.access import check_token
from good_dist.serving.server.responder import Responder
from good_dist.serving.target_model import TargetModel
from good_sharding.errors import UserError
from helpers import ROOT, SMALL_PAIRS, cli, running, shop_log, wait_until, write

TOKEN = "a-token-of-some-length"
DATES = {"first_day": "2024-01-01", "last_day": "2024-02-29", "after_season": "2023-11-01"}
JSON = {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with contextlib.chdir(folder):
        shop_log().write_csv("log.csv")
        shop_log(seasons=7).write_csv("newer.csv")
        write("catalog.csv", "item,name,parent\np1,Pepper,\nvariant,,p1")
        job = ["data.source=log.csv", "data.catalog=catalog.csv", "task.targets=[north, west]"]
        cli("train", *job, *SMALL_PAIRS, "train.max_steps=5", "run.dir=run")
    return folder / "run"


@contextlib.contextmanager
def serving(path, *options, token=""):
    """Yield a client of a server on a free port of loopback."""
    command = [sys.executable, "-m", "good_dist", "serve", path, "--port=0", *options]
    environment = os.environ | {"GOOD_DIST_TOKEN": token, "OMP_NUM_THREADS": "1"}
    with running(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment)) as server:
        line = server.stderr.readline()
        url = re.search(r"http://127\.0\.0\.1:\d+", line)
        assert url, line + server.stderr.read()
        with httpx.Client(base_url=url[0], trust_env=False, timeout=60) as client:
            yield client


@pytest.fixture(scope="module")
def client(run):
    with serving(run) as client:
        yield client


def recommend(client, item, **options):
    return client.get("/recommend", params={"item": item, "context": "north", **options})


def listed(response):
    assert response.status_code == 200, response.text
    return [partner["item"] for partner in response.json()["partners"]]


def assert_same_list(response, expected, columns=("score",)):
    assert listed(response) == expected["dst"].to_list()
    for column in ("rank", *columns):
        values = [partner[column] for partner in response.json()["partners"]]
        assert values == pytest.approx(expected[column].to_list(), rel=1e-4)


def test_the_answers_are_those_of_python_with_the_forecasts_dates(client, run):
    forecast = good_dist.load(run)
    options = {"top": 5, "by": "baskets", "details": True, "reasons": True}
    partners = recommend(client, "variant", **options)
    lists = forecast.recommend("p1", context="north", **options)
    assert_same_list(partners, lists, ["score", "lift"])
    assert [partner["reasons"] for partner in partners.json()["partners"]] == lists["reasons"].to_list()

    cart = client.post("/complete", json={"items": ["p5", 123, "p5", "gone"], "context": "west", "top": 39})
    assert_same_list(cart, forecast.complete(["p5", "123"], 39, "west"))
    assert cart.json()["unknown"] == ["gone"]
    assert {partner["name"] for partner in cart.json()["partners"]} == {"Pepper", None}

    pairs = [{"src": "00123", "dst": "p2"}, {"src": "gone", "dst": "p2"}]
    scores = client.post("/score", json={"pairs": pairs, "context": "west"})
    expected = pytest.approx(forecast.score("00123", "p2", "west")["score"].item())
    assert scores.json()["scores"] == [pairs[0] | {"score": expected}, pairs[1] | {"score": None}]
    for response in (partners, cart, scores, client.get("/health")):
        assert response.json()["forecast"] == DATES


def test_requests_at_once_each_get_their_own_answer(client, run):
    forecast = good_dist.load(run)
    asked = [(f"p{number % 30}", 2 + number % 2, ("north", "west")[number % 3 == 0]) for number in range(90)]

    def ask(item, top, context):
        cart = client.post("/complete", json={"items": [item, "NA"], "top": top, "context": context})
        return recommend(client, item, top=top, context=context), cart

    with ThreadPoolExecutor(30) as threads:
        responses = list(threads.map(ask, *zip(*asked, strict=True)))
    for (item, top, context), (partners, cart) in zip(asked, responses, strict=True):
        assert_same_list(partners, forecast.recommend(item, top, context))
        assert_same_list(cart, forecast.complete([item, "NA"], top, context))


def test_a_mistake_in_a_batch_fails_only_its_own_request(run):
    forecast = good_dist.load(run)
    asked = [("p1", "north"), ("gone", "north"), ("p2", "south"), ("p2", "north")]
    requests = [schemas.RecommendRequest(item=item, context=context) for item, context in asked]
    outcomes = Responder(forecast, forecast.read_rules(None)).respond(requests)
    assert [type(outcome) for outcome in outcomes] == [bytes, HTTPException, HTTPException, bytes]


def test_precomputed_lists_equal_live_ones_and_need_no_search(run, monkeypatch):
    forecast = good_dist.load(run)
    rules = forecast.read_rules({"exclude": "p5", "pin": "p2"})
    live = Responder(forecast, rules)
    precomputed = Responder(forecast, rules)
    precomputed.precompute(threading.Event())

    def ask(responder, **options):
        requests = [
            schemas.RecommendRequest(item=item, context="west", fill_unknown=True, details=True, **options)
            for item in ("p1", "gone", "NA")
        ]
        return pl.DataFrame(
            [row for answer in responder.respond(requests) for row in json.loads(answer)["partners"]]
        )

    for options in ({"top": 21}, {"by": "baskets"}):
        assert_frame_equal(ask(precomputed, **options), ask(live, **options))
    expected = ask(live, top=3)
    monkeypatch.delattr(TargetModel, "top_partners")
    assert_frame_equal(ask(precomputed, top=3), expected, rel_tol=1e-4)


def test_an_unknown_product_and_an_empty_cart_get_the_best_sellers_on_request(client, run):
    expected = good_dist.load(run).recommend("gone", context="north", fill_unknown=True)["dst"].to_list()
    cart = client.post("/complete", json={"items": [], "context": "north", "fill_unknown": True})
    for response in (recommend(client, "gone", fill_unknown=True), cart):
        assert listed(response) == expected
        assert response.json()["basis"] == "best sellers"
        assert response.json()["partners"][0]["score"] is None


@pytest.mark.parametrize(
    ("path", "request_options", "status", "message"),
    [
        ("/recommend?context=north", {}, 422, "item: Field required"),
        ("/recommend?item=p1", {}, 400, "Give a context: one of north, west"),
        ("/recommend?item=p1&context=nort", {}, 404, "Did you mean"),
        ("/recommend?item=gone&context=north", {}, 404, "does not know gone. For the best sellers"),
        ("/recommend?item=p1&context=north&top=0", {}, 422, "top: Input should be greater"),
        ("/recommend?item=p1&context=north&top=101", {}, 422, "less than or equal to 100"),
        ("/recommend?item=p1&context=north&by=lift", {}, 422, "'affinity' or 'baskets'"),
        ("/recommend?item=p1&context=north&tops=3", {}, 422, "tops: Extra inputs"),
        ("/complete", {"json": {"items": [], "context": "north"}}, 422, "items is empty"),
        ("/complete", {"json": {"items": "p1"}}, 422, "items: Input should be a valid list"),
        ("/complete", {"json": {"items": ["p1"] * 101}}, 422, "at most 100 items"),
        ("/complete", {"content": "{", "headers": JSON}, 422, "must be JSON"),
        ("/complete", {"data": {"items": "p1"}}, 422, "Content-Type: application/json"),
        ("/complete", {"content": '{"items": ["p1"], "top": NaN}', "headers": JSON}, 422, "top: "),
        ("/complete", {"content": r'{"items": ["\ud800"]}', "headers": JSON}, 422, "items.0: "),
        ("/complete", {"content": r'{"items": [], "\ud800": 1}', "headers": JSON}, 422, "unicode"),
        ("/score", {"json": {"pairs": [{"src": "p1"}]}}, 422, "pairs.0.dst: Field required"),
        ("/score", {"json": {"pairs": [{"src": "x" * 1000, "dst": "p1"}] * 300}}, 413, "Too Large"),
        ("/score", {"content": [b" " * 2**16] * 5, "headers": JSON}, 413, "Too Large"),
    ],
)
def test_a_bad_request_gets_a_clear_refusal(client, path, request_options, status, message):
    response = client.request("POST" if request_options else "GET", path, **request_options)
    assert response.status_code == status
    assert message in response.text


def test_the_openapi_page_describes_every_route(client):
    assert "openapi.json" in client.get("/", follow_redirects=True).text
    paths = client.get("/openapi.json").json()["paths"]
    assert set(paths) == {"/recommend", "/complete", "/score", "/health"}
    assert {"item", "context", "top"} < {entry["name"] for entry in paths["/recommend"]["get"]["parameters"]}


def test_without_a_token_it_answers_only_under_a_name_of_loopback(client):
    url = "/recommend?item=p1&context=north"
    assert client.get(url, headers={"Host": "localhost:8000"}).status_code == 200
    assert client.get(url, headers={"Host": "shop.example"}).status_code == 403


def test_any_host_but_loopback_needs_a_token_that_is_not_short():
    for host in ("0.0.0.0", "::", "", "shop.example"):
        with pytest.raises(UserError, match="Set GOOD_DIST_TOKEN"):
            check_token(host, None)
    with pytest.raises(UserError, match="at least 16 characters"):
        check_token("127.0.0.1", "secret")


def test_a_token_guards_all_but_the_health_check_and_the_last_releases_export_is_served():
    shutil.unpack_archive(ROOT / "tests/samples/version-1.zip")
    with serving("good", token=TOKEN) as client:
        assert client.get("/health").json()["status"] == "ok"
        assert recommend(client, "p1").status_code == 401
        assert client.post("/score", headers={"Authorization": f"Bearer {TOKEN}x"}).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert_same_list(client.get("/recommend?item=p1"), good_dist.load("good").recommend("p1"))
        assert recommend(client, "p1", details=True).status_code == 400


def test_new_exports_and_rules_are_taken_up_and_broken_ones_are_not_without_a_failed_request(run):
    cli("export", run, "--out=served")
    write("stock.csv", "item\np2\np3\np4")
    write("rules.yaml", "stock: stock.csv\npin: p4")
    is_done = threading.Event()

    def keep_asking():
        statuses = set()
        while not is_done.wait(0.02):
            statuses.add(client.post("/complete", json={"items": ["p1"], "context": "west"}).status_code)
        return statuses

    with serving("served", "--rules=rules.yaml", "--precompute") as client, ThreadPoolExecutor() as threads:
        asking = threads.submit(keep_asking)
        try:
            assert listed(recommend(client, "p1"))[0] == "p4"
            write("stock.csv", "item\np7")
            wait_until(lambda: listed(recommend(client, "p1")) == ["p7"])

            cli("export", run, "--out=served", f"data.source={run.parent / 'newer.csv'}")
            wait_until(lambda: recommend(client, "p1").json()["forecast"]["first_day"] == "2024-03-01")

            for file in Path("served").glob("*.safetensors"):  # as `cp` leaves them at first
                file.write_bytes(b"")
            wait_until(lambda: client.get("/health").json()["status"] == "stale")
            assert listed(recommend(client, "p2")) == ["p7"]

            shutil.copytree(run / "forecast", "served", dirs_exist_ok=True)
            wait_until(lambda: client.get("/health").json()["status"] == "ok")
            assert recommend(client, "p1").json()["forecast"] == DATES
        finally:
            is_done.set()
        assert asking.result() == {200}


def test_a_port_that_is_taken_is_refused(client, run):
    command = [sys.executable, "-m", "good_dist", "serve", run, f"--port={client.base_url.port}"]
    refused = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert refused.returncode == 1
    assert "Give another --host or --port" in refused.stderr
