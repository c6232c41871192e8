"""Neighbour sampling, and the batches that are built on it."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from good_dist.distributed.engine import DdpEngine
from good_dist.nn.towers import View
from good_dist.sampling import keyed
from good_dist.sampling.adjacency import load_adjacency, sample_neighbours
from helpers import EVERY_SAMPLER, SMALL_GRAPH, SMALL_JOB, dense, model_of


@pytest.fixture(scope="module")
def adjacency():
    model = model_of(*SMALL_JOB)
    view = View(model.job.task.validation.inputs[0][:1])
    return load_adjacency(model.job.dataset, view, model.book, weighted=True)


def test_a_pruned_view_is_normalised_by_the_weight_that_it_keeps():
    model = model_of(*SMALL_JOB)
    dataset = model.job.dataset
    snapshots = tuple(model.job.task.validation.input_snapshots)
    matrix = sum(dense(dataset, snapshot) for snapshot in snapshots)
    np.put_along_axis(matrix, np.argsort(-matrix, 1, kind="stable")[:, 3:], 0, axis=1)
    matrix += np.eye(dataset.nodes)
    expected = matrix / np.sqrt(np.outer(matrix.sum(1), matrix.sum(1)))
    pruned = load_adjacency(dataset, View(snapshots, max_neighbours=3), model.book, weighted=True)
    np.testing.assert_allclose(pruned @ torch.eye(dataset.nodes), expected, rtol=1e-5)


def sample(adjacency, fanout, key):
    rows = torch.arange(adjacency.width)
    return sample_neighbours([adjacency], [rows], fanout, keyed.noise(key, rows))


@pytest.mark.parametrize("fanout", [1, 4, 1000])
def test_a_sample_is_the_node_and_up_to_fanout_different_neighbours(adjacency, fanout):
    identity = torch.eye(adjacency.width)
    full = adjacency @ identity > 0
    sampled = sample(adjacency, fanout, key=3) @ identity > 0
    assert sampled.diagonal().all()
    assert not (sampled & ~full).any()
    assert torch.equal(sampled.sum(1), full.sum(1).clamp(max=fanout + 1))


@given(
    st.lists(st.lists(st.integers(0, 299), max_size=6), min_size=1, max_size=3),
    st.integers(1, 40),
    st.integers(0, 2**62),
)
def test_a_rows_sample_depends_on_its_noise_alone(adjacency, towers, fanout, key):
    rows = [torch.tensor(node_ids, dtype=torch.long) for node_ids in towers]
    stacked = sample_neighbours([adjacency] * len(rows), rows, fanout, keyed.noise(key, torch.cat(rows)))
    alone = sample(adjacency, fanout, key) @ torch.eye(300)
    expected = torch.block_diag(*(alone[tower_rows] for tower_rows in rows))
    assert torch.equal(stacked @ torch.eye(stacked.width), expected)


def test_sampled_sums_estimate_the_full_sum(adjacency):
    identity = torch.eye(adjacency.width)
    mean = sum(sample(adjacency, 3, keyed.key(draw)) @ identity for draw in range(2000)) / 2000
    full = adjacency @ identity
    assert (mean - full).abs().sum() < 0.04 * full.sum()


def test_an_epoch_visits_every_link_of_every_window_under_one_draw_of_q():
    model = model_of(*SMALL_JOB, "data.synthetic.seasons=7", "train.batch_links=400")
    batches = model.batches(model.job.task.training, model.graph)
    epoch = [batches.batch(step + 1) for step in range(batches.per_epoch)]
    seen = set()
    for batch in epoch:
        pairs = batch.pairs
        assert (pairs.links, pairs.label.sum(), len(pairs.label)) == (400, 400, 800)
        seed_ids = batch.graph.dst_index  # on one rank, the input nodes are all nodes
        endpoints = seed_ids[torch.stack([pairs.src, pairs.dst], 1)]
        seen |= set(map(frozenset, endpoints[pairs.label].tolist()))

    links = sum(dense(model.job.dataset, window.labels[0]) for window in model.job.task.training)
    assert len(model.job.task.training) == 2
    assert seen == set(map(frozenset, np.argwhere(links).tolist()))
    assert len({batch.mixing_key for batch in epoch}) == 1
    assert batches.batch(batches.per_epoch + 1).mixing_key != epoch[0].mixing_key


RGCN_JOB = [
    *SMALL_GRAPH,
    "data.synthetic.types=2",
    "model.name=rgcn",
    "model.blocks=[[24, 12], [16], [12]]",
    "model.embedding_width=16",
    "model.decoder=transx",
    "model.loss=margin",
    "train.precision=fp32",
    EVERY_SAMPLER,
]


@pytest.mark.parametrize("settings", [SMALL_JOB, RGCN_JOB], ids=["good", "rgcn"])
def test_a_step_makes_no_tensor_on_the_default_device(settings):
    """Without a GPU, this is how to catch a tensor that would be left behind on the CPU."""
    model = model_of(*settings)
    engine = DdpEngine(model.network, model.embeddings, model.job.config.train, model.book.world)
    with torch.device("meta"):
        batches = model.batches(model.job.task.training, model.graph)
        result = engine.step(batches.of_step(1, model.job.config.train.accumulation), 0.01)
    assert 0 < result[0]["loss"] < 10
