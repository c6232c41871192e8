"""A split knows only the products sold by then or catalogued, and a pair that it was shown is not new."""

import itertools

import numpy as np
import pytest
import torch

from good_dist.config.schema import NegativesConfig
from good_dist.evaluation.baselines import BaselineScorers
from good_dist.evaluation.context_results import evaluate_scorer
from good_dist.evaluation.evaluation_set import EvaluationSet
from good_dist.evaluation.held_out_season import HeldOutSeason
from good_dist.retrieval.interface import Scorer
from good_dist.sampling.links import LinkTable
from good_sharding.snapshots import TEST, TRAIN, WHOLE, Snapshot
from helpers import (
    SMALL_MODEL,
    SMALL_PAIRS,
    assert_same_run,
    cli,
    dense,
    edge_list,
    in_turn,
    model_of,
    write,
)

SEASONS = 8
EARLY = [f"{number:03}" for number in range(0, 240, 4)]
LATE = [f"{number:03}" for number in range(241) if number % 4 or number == 240]


def seasonal_links(contexts="ab"):
    """Sixty products on three shelves."""
    random = np.random.default_rng(0)
    links = []
    for context, season in itertools.product(contexts, range(SEASONS)):
        for src, dst in itertools.combinations(EARLY, 2):
            is_same_shelf = int(src) % 3 == int(dst) % 3
            if random.random() < (0.4 if is_same_shelf else 0.02):
                links.append((src, dst, context, season))
    return links


def growing_graph(late=LATE):
    """The `late` products, whose ids lie among the others', first appear in the test season."""
    arrivals = [(item, EARLY[0], "a", SEASONS - 1) for item in late]
    source = edge_list(seasonal_links() + arrivals, name=f"edges-{len(late)}.csv")
    return [f"data.source={source}", "data.kind=edges", "task.targets=b", *SMALL_PAIRS]


def items_of(model, *node_ids):
    return set(model.job.dataset.products.table["item"].gather(torch.cat(node_ids).numpy()))


def metrics_of(scorer, model, window):
    evaluation_set = EvaluationSet(HeldOutSeason(model.job, model.book, window.season), window.labels[0])
    return evaluate_scorer(evaluation_set, scorer, threshold=None).metrics


def baseline_metrics(model, window):
    scorers = BaselineScorers(model.job, model.book.world).for_window(window)
    return {name: metrics_of(scorer, model, window) for name, scorer in scorers.items()}


class LateFirst(Scorer):
    """It would fill every list with the late products, and ties all others."""

    def __init__(self, model):
        self.is_late = torch.tensor([item in LATE for item in model.job.dataset.products.table["item"]])

    def score_pairs(self, src, dst):
        return (self.is_late[src] | self.is_late[dst]).float()

    def score_all(self, queries, incoming=False):
        return self.is_late.float().repeat(len(queries), 1)


class RecordingSampler:
    """Samples as the model's own sampler does, and keeps the seeds that it was asked for."""

    def __init__(self, model):
        self.graph = model.graph
        self.node_ids = []

    def sample_seeds(self, inputs, towers, node_ids, fanout, key):
        self.node_ids.append(node_ids)
        return self.graph.sample_seeds(inputs, towers, node_ids, fanout, key)


def test_products_of_the_test_season_leave_the_validation_metrics_alone():
    def validation_metrics(late):
        model = model_of(*growing_graph(late))
        return baseline_metrics(model, model.job.task.validation)

    plain = validation_metrics([])
    grown = validation_metrics(LATE)
    for name in plain:
        assert grown[name] == pytest.approx(plain[name], abs=0.04)
        for metric in ("ndcg@20", "recall@20", "mrr", "rare_ndcg@20", "coverage@20"):
            assert grown[name][metric] == pytest.approx(plain[name][metric])


def test_late_products_are_ranked_from_their_first_season_on():
    model = model_of(*growing_graph())
    validation = metrics_of(LateFirst(model), model, model.job.task.validation)
    test = metrics_of(LateFirst(model), model, model.job.task.test)
    degrees = (dense(model.job.dataset, model.job.task.validation.labels[0]) > 0).sum(1)
    assert validation["roc_auc"] == validation["matched_roc_auc"] == 0.5
    assert validation["mrr"] == pytest.approx(np.mean((degrees[degrees > 0] + 1) / len(EARLY)))
    assert test["roc_auc"] < 0.1
    assert test["ndcg@20"] == 0


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("sampler", ["uniform", "popularity", "corrupted", "in-batch", "file"])
def test_no_sampler_trains_or_calibrates_on_late_products(sampler, directed):
    settings = [
        *growing_graph(),
        *SMALL_MODEL,
        f"data.directed={directed}",
        f"negatives.mix={{{sampler}: 1}}",
    ]
    if sampler == "file":
        pairs = itertools.permutations(EARLY[:9] + LATE[:9], 2)
        settings.append(f"negatives.file={edge_list(pairs, 'src,dst', 'negatives.csv')}")
    model = model_of(*settings)
    recorder = RecordingSampler(model)
    batches = model.batches(model.job.task.training, recorder)
    assert all(not batches.batch(number).pairs.label.all() for number in range(1, 5))
    calibration = model._calibration_pairs(0)
    assert items_of(model, *recorder.node_ids, calibration.src, calibration.dst) == set(EARLY)


def test_good_pairs_draws_late_products_only_for_their_season():
    model = model_of(*growing_graph())
    drawn = []
    for windows in (model.job.task.training, model.job.task.refit[-1:]):
        recorder = RecordingSampler(model)
        batch = model.batches(windows, recorder).batch(1)
        assert batch.labels.inverse_probability.isfinite().all()
        drawn.append(items_of(model, *recorder.node_ids))
    assert drawn[0] == set(EARLY)
    assert len(drawn[1].intersection(LATE)) > len(LATE) / 2


def test_a_catalogued_product_is_drawn_before_its_first_sale():
    catalog = write("catalog.csv", "\n".join(["item", *LATE[:5]]))
    model = model_of(*growing_graph(), *SMALL_MODEL, f"data.catalog={catalog}")
    window = model.job.task.validation
    links = LinkTable(model.job, model.book, window.labels, window.season)
    pairs = links.fixed_sample(1000, NegativesConfig(), "any")
    assert items_of(model, pairs.src, pairs.dst) == set(EARLY + LATE[:5])


def test_two_ranks_draw_the_same_known_products_as_one():
    models = {"good": [*SMALL_MODEL, "negatives.mix={uniform: 1, corrupted: 1}"], "pairs": []}
    jobs = {name: [*growing_graph(), *model, "train.max_steps=3"] for name, model in models.items()}
    in_turn(2, [[*job, f"run.dir={name}-2"] for name, job in jobs.items()])
    for name, job in jobs.items():
        cli("train", *job, f"run.dir={name}-1")
        assert_same_run(f"{name}-2", f"{name}-1")


def test_a_pair_that_a_static_input_showed_is_not_new():
    dated = seasonal_links()
    shown = {(src, dst) for src, dst, context, season in dated if context == "b" and season == SEASONS - 1}
    source = edge_list([*dated, *((*pair, "similar", "") for pair in sorted(shown))])
    model = model_of(f"data.source={source}", "data.kind=edges", "task.targets=b", *SMALL_PAIRS)
    dataset = model.job.dataset
    test = model.job.task.test
    assert Snapshot("similar", WHOLE) in test.input_snapshots
    assert "new_pair_roc_auc" not in baseline_metrics(model, test)["co_purchase_count"]

    earlier = sum(
        dataset.sales(Snapshot(context, season)) for context in "ab" for season in range(test.season)
    )
    for labels, shown_split in ((test.labels[0], WHOLE), (Snapshot("similar", TEST), TRAIN)):
        expected = earlier + dataset.sales(Snapshot("similar", shown_split))
        evaluation_set = EvaluationSet(HeldOutSeason(model.job, model.book, test.season), labels)
        assert evaluation_set.earlier_sales.tolist() == expected.tolist()
