"""Training, evaluation and serving on edge lists that give non-links, or that have two kinds of node."""

import itertools

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.metrics import roc_auc_score

from good_dist.distributed.partition_book import PartitionBook
from good_dist.distributed.world import World
from good_dist.families.pairs.query_sampling import GIVEN_NEGATIVES, POSITIVES, QuerySampler
from good_dist.sampling.links import LinkTable
from good_dist.tasks.listed_negatives import given_non_links
from good_sharding.snapshots import Snapshot
from helpers import assert_same_run, cli, edge_list, job_of, on_ranks, summary, write

SHORT = ["data.kind=edges", "train.max_steps=20", "train.batch_links=128", "train.precision=fp32"]
TRAIN = Snapshot("links", "train")


def labelled_edges():
    """Pairs within four groups of 12 nodes, with their labels and splits."""
    random = np.random.default_rng(0)
    rows = [
        (f"n{u}", f"n{v}", int(random.random() < 0.6), random.choice(["train", "train", "valid", "test"]))
        for u, v in itertools.combinations(range(48), 2)
        if u % 4 == v % 4
    ]
    return edge_list(rows, "src,dst,label,split")


def test_the_papers_models_draw_half_of_their_negatives_from_the_given_ones():
    job = job_of(f"data.source={labelled_edges()}", "model.name=table", *SHORT)
    book = PartitionBook(np.zeros(48, np.int32), World(torch.device("cpu")))
    links = LinkTable(job, book, [TRAIN], 0)
    pairs = links.draw(torch.arange(links.links), job.config.negatives, key=1)
    src, dst = pairs.src[~pairs.label].numpy(), pairs.dst[~pairs.label].numpy()
    assert 0.35 < given_non_links(job.dataset, TRAIN).toarray()[src, dst].mean() < 0.65
    assert given_non_links(job.dataset, Snapshot("links", "test")).toarray()[src, dst].mean() < 0.1


def test_each_query_of_good_pairs_gets_its_own_given_non_links():
    dataset = job_of(f"data.source={labelled_edges()}", *SHORT).dataset
    book = PartitionBook(np.zeros(48, np.int32), World(torch.device("cpu")))
    given = given_non_links(dataset, TRAIN).toarray()
    rows = torch.from_numpy(np.flatnonzero(given.any(1)))
    partners = QuerySampler(dataset, book, TRAIN, 0).partners(torch.arange(len(rows)), rows, key=1)
    slots = slice(POSITIVES, POSITIVES + GIVEN_NEGATIVES)
    assert given[rows[:, None], partners.node_ids[:, slots]].all()
    assert (partners.importance[:, slots] > 0).all()


@pytest.mark.parametrize("model", ["table", "good-pairs"])
def test_the_test_auc_is_that_of_the_given_links_and_non_links(model):
    settings = [f"data.source={labelled_edges()}", f"model.name={model}", *SHORT]
    cli("train", *settings, "run.dir=one")
    test = pl.read_csv("edges.csv").filter(split="test")
    test.write_csv("pairs.csv")
    cli("score", "one", "pairs.csv", "--out=scores.csv")
    expected = roc_auc_score(test["label"], pl.read_csv("scores.csv")["score"])
    assert summary("one")["test"]["links"]["roc_auc"] == pytest.approx(expected, abs=1e-3)
    on_ranks(2, *settings, "run.dir=two")
    assert_same_run("two", "one")


def test_a_bipartite_graph_is_served_under_the_users_own_ids():
    rows = [(user, item) for user in range(30) for item in range(20) if (user + item) % 3 == 0]
    cli("train", f"data.source={edge_list(rows, 'src,dst')}", "data.bipartite=true", *SHORT, "run.dir=run")
    cli("recommend", "run", "--top=3", "--out=lists.csv")
    lists = pl.read_csv("lists.csv")
    assert set(lists["src"]) == set(range(30))
    assert set(lists["dst"]) <= set(range(20))

    cli("score", "run", write("pairs.csv", "src,dst\n3,3\n25,2\n2,25"), "--out=scores.csv")
    assert pl.read_csv("scores.csv")["score"].is_null().to_list() == [False, False, True]  # no item is 25
