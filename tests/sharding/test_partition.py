"""Partitions of a dataset, and their copy in DistDGL's format."""

import sys

import numpy as np
import pytest

from good_sharding.dgl_compat import load_dgl
from good_sharding.dist_parts import dist_parts
from good_sharding.errors import UserError
from good_sharding.partition import partition
from helpers import SMALL_GRAPH, job_of


def test_metis_balances_nodes_and_edges_and_cuts_less_than_chance():
    job = job_of("data.source=synthetic")
    metis = partition(job.dataset, job.task.trained_on, 4, "metis")
    chance = partition(job.dataset, job.task.trained_on, 4, "random")
    assert np.bincount(metis.owners).tolist() == metis.nodes
    assert max(metis.nodes) < 1.1 * np.mean(metis.nodes)
    assert max(metis.edges) < 1.1 * np.mean(metis.edges)
    assert metis.cut < chance.cut / 2


def test_with_a_small_core_the_other_nodes_follow_their_neighbours(monkeypatch):
    monkeypatch.setattr("good_sharding.partition.MAX_CORE_NODES", 600)
    monkeypatch.setattr("good_sharding.partition.TAIL_GROUP", 300)
    monkeypatch.setattr("good_sharding.partition.CUT_SAMPLE", 100_000)
    job = job_of("data.source=synthetic", "data.synthetic.seed=1")
    metis = partition(job.dataset, job.task.trained_on, 4, "metis")
    assert max(metis.nodes) < 1.1 * np.mean(metis.nodes)
    assert max(metis.edges) < 1.1 * np.mean(metis.edges)
    src, dst = job.dataset.rows(job.task.trained_on, np.arange(job.dataset.nodes)).nonzero()
    assert metis.cut == pytest.approx(np.mean(metis.owners[src] != metis.owners[dst]), abs=0.03)
    assert metis.cut < 0.5  # chance cuts three quarters


def test_one_rank_reads_no_graph(monkeypatch):
    job = job_of(*SMALL_GRAPH)
    monkeypatch.delattr(type(job.dataset), "row_blocks")
    alone = partition(job.dataset, job.task.trained_on, 1, "metis")
    assert (alone.nodes, alone.cut) == ([job.dataset.nodes], 0)


def test_dgls_parts_have_the_given_owners_and_dgl_is_left_as_it_was():
    job = job_of(*SMALL_GRAPH)
    given = partition(job.dataset, job.task.trained_on, 3, "random")
    adjacency = job.dataset.rows(job.task.trained_on, np.arange(job.dataset.nodes))
    dgl_partition = load_dgl().distributed.partition
    run_metis = dgl_partition.metis_partition_assignment

    relation = (adjacency, np.ones(job.dataset.nodes))
    parts = dist_parts(given, "twice the union", lambda: [relation, relation])
    # DGL numbers the nodes part by part.
    assert given.owners[parts.node_ids].tolist() == sorted(given.owners)
    assert dgl_partition.metis_partition_assignment is run_metis


def test_without_dgl_the_message_says_what_to_do(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    job = job_of("data.source=synthetic")
    with pytest.raises(UserError, match=r"Install dgl==2\.1\.0"):
        partition(job.dataset, job.task.trained_on, 5, "metis")
