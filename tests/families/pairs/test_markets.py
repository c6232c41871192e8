"""One network for many markets: its plan, what it reads of each market, and its scores."""

import numpy as np
import polars as pl
import pytest
import torch

from good_dist.families.pairs.encodings import NodeEncoding
from good_dist.families.pairs.markets import scorer as market_scorer
from good_dist.families.pairs.markets.descriptions import RIDGE, description_terms, predict_from_terms
from good_dist.families.pairs.markets.history import MARKET_PAIR_HEADS
from good_dist.families.pairs.markets.peers import CLOSE_PEERS
from good_dist.families.pairs.markets.profiles import LONG, SEASON
from good_dist.families.pairs.paths import TwoHops
from good_dist.retrieval.demand import UNRANKED
from good_sharding.errors import UserError
from helpers import SMALL_PAIRS, chain_log, edge_list, job_of, model_of, write

CHAINS = ["data.source=log.csv", *SMALL_PAIRS]
PRODUCTS = torch.arange(24)


def chain_model(*settings, **log):
    chain_log(**log).write_csv("log.csv")
    return model_of(*CHAINS, *settings)


def directed_model():
    rows = np.random.default_rng(0).integers(0, [24, 24, 10, 4], (3000, 4))
    return model_of(f"data.source={edge_list(rows)}", "data.kind=edges", "data.directed=true")


def perturb(model):
    """Make the weights that start at zero matter too."""
    with torch.no_grad():
        for weight in model.network.parameters():
            weight.add_(0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0)))
    return model


def test_many_markets_share_as_many_towers_and_weights_as_a_few_do():
    few = chain_model(markets=9)
    many = chain_model(markets=40)
    assert sorted(index for pool in many.job.task.pools for index in pool) == list(range(40))
    assert len(many.job.task.pools) == 8
    assert len(many.job.task.training) == len(few.job.task.training)
    shapes = [
        {name: weight.shape for name, weight in model.stored_weights().items()} for model in (few, many)
    ]
    assert shapes[0] == shapes[1]


def test_a_huge_market_has_a_pool_to_itself():
    huge = chain_log(markets=1, baskets=400).with_columns(
        context=pl.lit("huge"), basket="h" + pl.col("basket")
    )
    chain_log(markets=30, baskets=2).vstack(huge).write_csv("log.csv")
    task = job_of(*CHAINS).task
    assert [task.inputs[index] for index in task.pools[0]] == ["huge"]


def test_a_new_market_is_judged_on_those_that_opened_in_each_held_out_season():
    chain_log(opening={0: 3, 1: 3, 2: 3, 3: 4, 4: 4, 5: 4}).write_csv("log.csv")
    task = job_of(*CHAINS, "task.targets=opening").task
    assert [label.context for label in task.validation.labels] == ["s0", "s1", "s2"]
    assert [label.context for label in task.test.labels] == ["s3", "s4", "s5"]
    assert not task.hidden_proxies


def test_with_no_openings_established_markets_pose_as_new_and_none_of_their_past_is_read():
    def scores_of_proxies(shift):
        shifted = pl.format("p{}", (pl.col("item").str.slice(1).cast(int) + shift) % 24)
        item = pl.when(pl.col("context").is_in(proxies)).then(shifted).otherwise("item")
        chain_log().with_columns(item=item).write_csv("log.csv")
        model = perturb(model_of(*CHAINS, "task.targets=opening"))
        window = model.job.task.validation.as_new_markets(proxies)
        return model.predict(window)[0].score_all(PRODUCTS)

    chain_log().write_csv("log.csv")
    task = job_of(*CHAINS, "task.targets=opening").task
    proxies = sorted(task.hidden_proxies)
    assert len(proxies) == 3
    assert task.per_context(task.validation) == [task.validation.as_new_markets(proxies)]
    torch.testing.assert_close(scores_of_proxies(shift=0), scores_of_proxies(shift=1), atol=1e-3, rtol=1e-3)


def test_hiding_the_past_of_every_market_is_refused():
    chain_log().write_csv("log.csv")
    with pytest.raises(UserError, match="Name some of the markets"):
        job_of(*CHAINS, "task.own_history=false")


def test_rows_of_the_predicted_season_and_later_change_no_score():
    def validation_scores(seed):
        is_past = pl.col("time") < pl.date(2023, 7, 1)
        chain_log().filter(is_past).vstack(chain_log(seed=seed).filter(~is_past)).write_csv("log.csv")
        model = perturb(model_of(*CHAINS))
        assert model.job.task.validation.season == 3
        return model.predict(model.job.task.validation)[5].score_all(PRODUCTS)

    torch.testing.assert_close(validation_scores(seed=0), validation_scores(seed=1))


def test_a_markets_own_counts_and_its_peers_equal_a_brute_force_count():
    model = perturb(chain_model())
    scorer = model.predict(model.job.task.validation)[3]
    name, slots, pair_weights, history = scorer.market
    shared = scorer.baskets.cooccurrences(scorer.baskets.hops.paths_to_all(PRODUCTS))
    found = history.cooccurrences(scorer.baskets, shared, TwoHops.paths_to_all, PRODUCTS, slots, 0 * PRODUCTS)

    log = model.feature_builder.archive.log
    incidence = torch.from_numpy(log.basket_nodes.to_scipy().toarray())
    decay = history.profiles[0].decay
    is_own = log.facts.market == log.markets.index(name)
    assert decay[:, LONG].bool().equal(log.facts.season < 3)
    assert not pair_weights[0, slots.market].any()
    weights = [
        decay[:, SEASON] * is_own,
        decay[:, LONG] * is_own,
        decay[:, SEASON] * pair_weights[0, log.facts.market],
    ]
    expected = torch.einsum("kb,bu,bv->kuv", torch.stack(weights), incidence, incidence)
    torch.testing.assert_close(found.counts(pair_weights), expected.flatten(1))


@pytest.mark.parametrize(("build_model", "is_symmetric"), [(chain_model, True), (directed_model, False)])
def test_a_markets_score_all_equals_its_score_pairs_and_is_symmetric_unless_directed(
    build_model, is_symmetric
):
    model = perturb(build_model())
    scorers = model.predict(model.job.task.forecast)
    scores = scorers[2].score_pairs(*torch.cartesian_prod(PRODUCTS, PRODUCTS).T).view(24, 24)
    torch.testing.assert_close(scorers[2].score_all(PRODUCTS), scores, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(scorers[2].score_all(PRODUCTS, incoming=True), scores.T, atol=1e-4, rtol=1e-4)
    assert torch.allclose(scores, scores.T, atol=1e-4) == is_symmetric
    assert not torch.allclose(scorers[3].score_all(PRODUCTS), scores, atol=1e-2)


def test_a_markets_candidates_have_their_exact_scores_and_hold_its_own_shelf(monkeypatch):
    monkeypatch.setattr(market_scorer, "MIN_CANDIDATES", 7)
    monkeypatch.setattr(market_scorer, "CANDIDATES_PER_RANK", 1)
    monkeypatch.setattr(market_scorer, "CANDIDATES_PER_ROOT", 1)
    model = perturb(chain_model())
    scorer = model.predict(model.job.task.forecast)[0]
    scores = scorer.score_top_k(PRODUCTS, lambda scores: scores.fill_diagonal_(-torch.inf), top=3)
    is_candidate = scores > UNRANKED
    assert (is_candidate.sum(1) == 7).all()
    torch.testing.assert_close(
        scores[is_candidate], scorer.score_all(PRODUCTS)[is_candidate], atol=1e-4, rtol=1e-4
    )
    query, *shelf = model.job.dataset.products.node_ids(pl.Series(["p0", "p1", "p2", "p3"]))
    assert is_candidate[query, shelf].all()


def test_attention_over_peers_adds_up_to_one_and_leaves_the_market_itself_out():
    model = perturb(chain_model())
    scorers = model.predict(model.job.task.forecast)
    slots = scorers.history.table.slots(range(12))
    weights = scorers.adapter.peers(scorers.history.table, slots).weights[..., CLOSE_PEERS]
    torch.testing.assert_close(weights.sum(1), torch.ones(12))
    assert not weights.diagonal().any()


def test_a_description_is_the_words_and_quantiles_that_markets_share():
    names = [
        "Casey's #1 / Ames",
        "CASEYS #2",
        "Corner Shop / Ames",
        None,
        *(f"x{number}" for number in range(8)),
    ]
    markets = [f"m{number}" for number in range(12)]
    table = pl.DataFrame({"context": markets, "market": names, "area": [str(10 * n) for n in range(12)]})
    by_name = description_terms(table.drop("area"), [*markets, "undescribed"])
    assert sorted(column.nonzero()[:, 0].tolist() for column in by_name.T) == [[0, 1], [0, 2]]
    by_area = description_terms(table.drop("market"), markets)
    overlaps = by_area @ by_area.T
    assert overlaps[0, 1] > overlaps[0, 3] > overlaps[0, 11] == 0


def test_each_market_is_predicted_as_by_a_ridge_regression_on_the_others():
    generator = torch.Generator().manual_seed(0)
    terms = (torch.rand(9, 4, generator=generator) < 0.5).float()
    values = torch.randn(9, 3, generator=generator)
    weights = torch.rand(9, generator=generator)
    predicted = predict_from_terms(terms, values, weights)
    for market in range(9):
        weighted = terms.T * weights * (torch.arange(9) != market)
        slopes = torch.linalg.solve(weighted @ terms + RIDGE * torch.eye(4), weighted @ values)
        torch.testing.assert_close(predicted[market], terms[market] @ slopes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task.like.S1=s2"], 'Did you mean "s1"'),
        (["task.like.ames=[]"], "one or more other markets"),
        (["task.like.s1=s1"], "one or more other markets"),
        (["model.objective=links"], "here there are 40"),
    ],
)
def test_a_task_that_was_hardly_meant_is_refused(settings, message):
    chain_log(40, baskets=2).write_csv("log.csv")
    with pytest.raises(UserError, match=message):
        job_of(*CHAINS, *settings)


def test_three_markets_can_forecast_many_new_ones():
    chain_log(3).write_csv("log.csv")
    task = job_of(*CHAINS, "task.targets=[a, b, c, d, e, f, g, h]").task
    assert len(task.pools) == 3
    assert len(task.hidden_proxies) == 1


def test_only_a_market_that_has_never_traded_counts_as_an_opening():
    openings = dict.fromkeys(range(10, 18), 2)
    model = chain_model("task.targets=[s0, ames]", "task.own_history=false", markets=20, opening=openings)
    scorers = model.predict(model.job.task.forecast)
    assert [scorer.market.slots.is_opening.item() for scorer in scorers] == [False, True]


def test_a_new_market_that_the_table_of_markets_lacks_is_named():
    chain_log().write_csv("log.csv")
    write("markets.csv", "context,chain\ns0,a\nAmes,a")
    with pytest.warns(UserWarning, match='no row for ames.*Did you mean "Ames"'):
        job_of(*CHAINS, "task.targets=ames", "data.markets=markets.csv")


def test_half_of_a_new_markets_sales_ignore_its_description():
    rows = [f"s{number},{'odd' if number % 2 else 'even'}" for number in range(12)]
    write("markets.csv", "\n".join(["context,chain", *rows, "ames,odd", "boone,"]))
    model = perturb(chain_model("data.markets=markets.csv", "task.targets=[ames, boone]"))
    scorers = model.predict(model.job.task.forecast)
    ames, boone = (scorer.table.encoding("src").log_sales_share[0].exp() for scorer in scorers)
    slots = scorers.history.table.slots(scorers.targets[:1])
    described = scorers._adapt(slots, scorers.adapter.market_state(scorers.history.table, slots))
    by_description = NodeEncoding.unpack(described[:, 0].T, MARKET_PAIR_HEADS).log_sales_share[0].exp()
    assert not torch.allclose(by_description, boone, rtol=1e-2)
    torch.testing.assert_close(ames, (by_description + boone) / 2)
