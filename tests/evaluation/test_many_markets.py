"""Many markets share one budget, face a baseline that knows their past, and are summed up briefly."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from rich.console import Console

from good_dist.distributed.partition_book import PartitionBook
from good_dist.distributed.world import World
from good_dist.evaluation import blend, counts, summary
from good_dist.evaluation.baselines import BaselineScorers
from good_dist.evaluation.bootstrap import percentile_interval, resampled_market_means
from good_dist.evaluation.budgets import SplitBudgets, full_budget
from good_dist.evaluation.evaluator import Evaluator
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.evaluation.insights import Insights
from good_dist.evaluation.metrics import Cost
from good_dist.evaluation.summary import Summary
from good_dist.evaluation.verdict import Outcome
from good_dist.reporting import terminal
from good_dist.retrieval.interface import Scorer
from good_dist.runs.progress import Progress
from good_sharding.snapshots import Snapshot
from helpers import cli, dataset_of, dense, edge_list, job_of, shop_log

WORLD = World(torch.device("cpu"))
MARKETS = [f"m{number:02}" for number in range(30)]
NODE_IDS = np.arange(40)


def chain_job(*overrides, markets=MARKETS, baskets=12):
    shop_log(contexts=markets, baskets=baskets).write_csv("log.csv")
    return job_of("data.source=log.csv", *overrides)


class Oracle(Scorer):
    """Knows the held-out counts. With a sign of -1, it lists the worst partners first."""

    def __init__(self, dataset, labels, sign):
        self.scores = sign * torch.from_numpy(dense(dataset, labels))

    def score_pairs(self, src, dst):
        return self.scores[src, dst]

    def score_all(self, queries, incoming=False):
        return self.scores[queries]


class OracleModel:
    """Is right in every market but the `failing` ones, and records whose scorers were asked for."""

    threshold = 0.0

    def __init__(self, job, failing=()):
        self.job = job
        self.failing = failing
        self.asked = []

    def predict(self, window, is_final):
        self.labels = window.labels
        return self

    def __getitem__(self, index):
        labels = self.labels[index]
        self.asked.append(labels.context)
        return Oracle(self.job.dataset, labels, -1 if labels.context in self.failing else 1)


def evaluator_of(job):
    return Evaluator(job, PartitionBook.alone(job.dataset.nodes, WORLD))


def evaluate(job, failing=()):
    return evaluator_of(job).evaluate(OracleModel(job, failing), Progress())


def printed(print_part, *parts):
    console = Console(width=500, record=True)
    print_part(console, *parts)
    return console.export_text()


def test_markets_share_the_budgets_and_fewer_have_the_dearer_metrics(monkeypatch):
    monkeypatch.setattr("good_dist.evaluation.budgets.MIN_MARKET_LIMIT", 24)
    job = chain_job()
    budgets = SplitBudgets(job, job.task.test).for_metrics(is_final=True).values()
    assert [budget.cost for budget in budgets] == [Cost.HIGH] * 8 + [Cost.MEDIUM] * 8 + [Cost.LOW] * 8
    assert sum(budget.queries for budget in budgets) == pytest.approx(2000, rel=0.01)
    assert sum(budget.links for budget in budgets if budget.cost is Cost.HIGH) == 8 * (250_000 // 32)
    assert sum(budget.carts for budget in budgets if budget.cost > Cost.LOW) == 16 * (2000 // 256)


def test_max_markets_gives_that_many_every_metric_on_both_splits():
    job = chain_job("evaluation.max_markets=20")
    for window, is_final in ((job.task.validation, False), (job.task.test, True)):
        budgets = SplitBudgets(job, window).for_metrics(is_final).values()
        assert [(budget.cost, budget.queries) for budget in budgets] == [(Cost.HIGH, 100)] * 20


def test_the_pairs_that_many_snapshots_linked_are_those_of_the_dataset():
    job = chain_job(baskets=2)
    season = HeldOutSeason(job, PartitionBook.alone(job.dataset.nodes, WORLD), 5)
    earlier = [snapshot for snapshot in job.dataset.stats if snapshot.season < 5]
    assert len(earlier) > counts.FEW_SNAPSHOTS
    src, dst = torch.cartesian_prod(torch.arange(40), torch.arange(40)).T
    expected = job.dataset.rows(earlier, NODE_IDS).toarray() > 0
    assert season.earlier_trade("m00").is_linked(src, dst).tolist() == expected.flatten().tolist()


def test_four_targets_among_many_markets_each_have_the_full_budget():
    job = chain_job(f"task.targets={MARKETS[:4]}")
    budgets = SplitBudgets(job, job.task.test).for_metrics(is_final=True)
    assert budgets == dict.fromkeys(MARKETS[:4], full_budget(job))


@pytest.mark.parametrize(
    ("nodes", "queries", "carts"), [(5000, 2000, 838), (60_000, 2000, 200), (10**6, 131, 32)]
)
def test_a_huge_catalogue_gets_fewer_queries_and_carts(nodes, queries, carts):
    job = chain_job(markets=MARKETS[:2])
    job.dataset.nodes = nodes
    assert (full_budget(job).queries, full_budget(job).carts) == (queries, carts)


def test_every_validation_asks_for_the_same_few_markets():
    job = chain_job()
    model = OracleModel(job)
    evaluator = evaluator_of(job)
    first = evaluator.validate(model)
    assert evaluator.validate(model) == first
    assert len(model.asked) == 32
    assert len(set(model.asked)) == 16


def test_the_verdict_resamples_markets_and_names_those_where_the_model_loses():
    evaluation = evaluate(chain_job(), failing=["m03", "m17"])
    (verdict,) = evaluation.summary.verdicts(4)
    assert verdict.outcome is Outcome.WIN
    losses = evaluation.summary.final_split.losses["baskets@10"]
    assert (losses.targets, losses.behind, sorted(losses.worst)) == (30, 2, ["m03", "m17"])
    assert "on baskets@10 in 2 of 30 targets" in str(verdict)

    sampling = "The test has baskets@10, affinity@10, cart@10, NDCG@20, recall@20, MRR for all 30 markets"
    assert f"{sampling} with links; the other metrics for 8." in evaluation.summary.remarks()[1]

    markets = evaluation.markets
    assert markets["context"].to_list() == MARKETS
    assert markets.filter(pl.col("lead/baskets@10") < 0)["context"].to_list() == ["m03", "m17"]
    gain = evaluation.summary.final_split.overall.gains["baskets@10"]
    gains = (markets["model/baskets@10"] - markets[f"{gain.baseline}/baskets@10"]).to_numpy()
    assert gain.difference == pytest.approx(gains.mean(), abs=1e-5)
    assert np.ptp(gain.interval) == pytest.approx(2 * 1.96 * gains.std(ddof=1) / np.sqrt(30), rel=0.2)


def test_a_loss_on_a_few_queries_is_not_called_clear():
    evaluation = evaluate(chain_job("evaluation.max_queries=100"), failing=["m03"])
    assert evaluation.markets["lead_low/baskets@10"].is_null().all()
    text = str(evaluation.summary.verdicts(4)[0])
    assert "clearly in none" in text
    assert "may be noise" in text


def test_the_interval_over_markets_covers_their_mean_as_often_as_it_says():
    samples = np.random.default_rng(1).standard_normal((500, 30))
    intervals = [percentile_interval(resampled_market_means(sample, np.ones(30))) for sample in samples]
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.04)


def test_a_summary_of_very_many_targets_lists_none_and_reads_back_with_the_same_verdict(monkeypatch):
    monkeypatch.setattr(summary, "MAX_LISTED_TARGETS", 10)
    job = chain_job("evaluation.max_markets=20")
    evaluation = evaluate(job, failing=MARKETS[:5])
    stored = json.loads(json.dumps(evaluation.summary.to_json()))
    assert stored["test"] == stored["leads"]["test"] == {}
    assert len(stored["own_history"]["forecast"]) == 10
    assert stored["markets"]["test"]["evaluated"]["baskets@10"] == 20
    assert [str(verdict) for verdict in Summary.from_json(stored).verdicts(4)] == stored["verdict"]
    assert "a sample of 20 targets" in stored["verdict"][0]
    assert evaluation.markets["evaluated_on"].to_list().count("nothing: not in the sample") == 10

    insights = Insights.of(job, evaluation.curves, {}, {market: {"m00": 1.0} for market in MARKETS}, [], {})
    assert len({snapshot.context for snapshot in insights.snapshots}) == 24
    assert len(insights.attention) == 12
    assert len(printed(terminal.print_dataset, job.dataset).splitlines()) < 20
    assert len(printed(terminal.print_summary, evaluation.summary).splitlines()) < 70


@pytest.mark.parametrize(("opened", "kind"), [(True, "really opened"), (False, "with their past hidden")])
def test_the_output_says_what_stands_in_for_a_new_market(opened, kind):
    log = shop_log(contexts=MARKETS, baskets=12)
    if opened:
        first_days = dict.fromkeys(MARKETS[:5], "2023-09-01") | dict.fromkeys(MARKETS[5:10], "2023-11-01")
        log = log.filter(pl.col("time") >= pl.col("context").replace_strict(first_days, default="2023"))
    log.write_csv("log.csv")
    job = job_of("data.source=log.csv", "task.targets=[uptown, harbour]", "task.new_market=true")
    evaluation = evaluate(job)
    assert printed(terminal.print_job, job).count(kind) == 1
    assert kind in str(evaluation.summary.verdicts(4)[0])
    assert evaluation.markets["evaluated_on"].str.contains(kind).all()
    assert not any(evaluation.summary.own_history.values())


def test_one_shop_is_said_to_be_predicted_from_its_own_past():
    job = chain_job(markets=["shop"], baskets=60)
    assert "Predicting shop from its own past." in printed(terminal.print_job, job)
    own_history = evaluate(job).summary.own_history
    assert own_history == {"validation": {"shop": 4}, "test": {"shop": 5}, "forecast": {"shop": 6}}


def test_a_run_writes_each_markets_figures_as_text_and_its_report_says_whom_they_lean_on():
    markets = ["=1+1", "<b>x", *MARKETS[:8]]
    shop_log(contexts=markets, baskets=12).write_csv("log.csv")
    output = cli(
        "train", "data.source=log.csv", "train.max_steps=2", "evaluation.max_queries=100", "run.dir=run"
    )
    assert str(Path("run", "markets.csv")) in output
    table = pl.read_csv("run/markets.csv")
    assert set(table["context"]) == {"'=1+1", *markets[1:]}
    assert table["leans_on"].str.contains(r"\([\d.]+%\)").all()

    cli("report", "run")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert "<tr><th>&lt;b&gt;x</th><td>" in page.partition("Leans on")[2]
    assert "<b>x" not in page

    assert "other than earlier results" in cli("evaluate", "run", "--out", "log.csv", ok=False)
    cli("evaluate", "run", "--out", "run/markets.csv")
    again = pl.read_csv("run/markets.csv")["model/baskets@10"]
    assert again.to_list() == pytest.approx(table["model/baskets@10"].to_list(), abs=1e-4)


def faded_shares(dataset, snapshots, decay):
    pairs = sum(decay ** (4 - snapshot.season) * dense(dataset, snapshot) for snapshot in snapshots)
    return pairs / pairs.sum()


def test_the_blend_equals_its_formula_on_only_the_seasons_before_the_test():
    job = chain_job()
    window = job.task.test
    baselines = BaselineScorers(job, WORLD)
    scorer = baselines.for_market(baselines.for_window(window), window, "m07")["blend"]

    recent = [Snapshot(market, season) for market in MARKETS for season in (2, 3, 4)]
    own = [Snapshot("m07", season) for season in range(5)]
    baskets = sum(12 * blend.OWN_DECAY**age for age in range(5))
    trust = blend.MAX_TRUST * baskets / (baskets + blend.HALF_TRUST_BASKETS)
    shares = trust * faded_shares(job.dataset, own, blend.OWN_DECAY)
    shares += (1 - trust) * faded_shares(job.dataset, recent, blend.POOLED_DECAY)
    chance = np.outer(shares.sum(1), shares.sum(1))
    expected = scorer.demand.total_degree * ((1 - blend.CHANCE_SHARE) * shares + blend.CHANCE_SHARE * chance)
    assert scorer.score_all(torch.from_numpy(NODE_IDS)).exp().numpy() == pytest.approx(expected, rel=0.01)
    src, dst = torch.cartesian_prod(torch.arange(40), torch.arange(40)).flip(0).T
    assert scorer.score_pairs(src, dst).exp().numpy() == pytest.approx(expected[src, dst], rel=0.01)


def test_the_blend_of_a_market_posing_as_new_is_the_pooled_one():
    job = chain_job()
    window = job.task.test.as_new_markets({"m07"})
    baselines = BaselineScorers(job, WORLD)
    shared = baselines.for_window(window)
    assert baselines.for_market(shared, window, "m07")["blend"] is shared["blend"]


@pytest.mark.parametrize("source", ["log", "chain", "undirected", "directed"])
def test_loaded_counts_equal_the_stored_ones_before_and_after_all_rows_are_kept(source):
    if source in ("log", "chain"):
        dataset = chain_job(markets=MARKETS[:3] if source == "log" else MARKETS).dataset
    else:
        random = np.random.default_rng(0)
        rows = [(*random.choice(40, 2, replace=False), f"c{n % 3}", n % 5, n % 4 + 1) for n in range(900)]
        edges = edge_list(rows, "src,dst,context,season,weight")
        dataset = dataset_of(edges, "data.kind=edges", f"data.directed={source == 'directed'}")
    snapshots = [*list(dataset.stats)[1:], Snapshot("absent", 0)]
    stored = counts.StoredCounts(dataset, snapshots)
    loaded = counts.load_counts(dataset, snapshots, np.full(len(snapshots), 2.0))
    src, dst = np.random.default_rng(0).integers(40, size=(2, 300))
    assert loaded.sales == pytest.approx(2 * stored.sales)
    assert counts.weighted_sales(dataset, snapshots, np.ones(len(snapshots))) == pytest.approx(stored.sales)
    assert loaded.degrees == pytest.approx(2 * stored.rows(NODE_IDS).sum(1))
    for _ in range(2):
        assert loaded.weights(src, dst) == pytest.approx(2 * stored.weights(src, dst))
        assert loaded.rows(NODE_IDS).toarray() == pytest.approx(2 * stored.rows(NODE_IDS).toarray())
