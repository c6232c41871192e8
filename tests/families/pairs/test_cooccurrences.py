import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from good_dist.families.pairs import paths
from good_dist.families.pairs.cooccurrences import BasketIndex
from good_dist.nn.sparse import CsrMatrix

NODES = 9
node_ids = st.integers(0, NODES - 1)


@given(
    baskets=st.lists(st.sets(node_ids), max_size=12),
    pairs=st.lists(st.tuples(node_ids, node_ids), max_size=20),
    walked_at_once=st.sampled_from([3, 2**22]),
    cells_per_path=st.sampled_from([0, 200]),
)
def test_weighted_cooccurrences_equal_a_brute_force_count(baskets, pairs, walked_at_once, cells_per_path):
    incidence = np.zeros((len(baskets), NODES), np.float32)
    for row, basket in enumerate(baskets):
        incidence[row, list(basket)] = 1
    basket_group = torch.arange(len(baskets)) % 3
    group_weights = torch.tensor([[1.0, 10, 100], [0, 1, 0]])
    index = BasketIndex(
        node_baskets=CsrMatrix.from_scipy(csr_array(incidence.T), "cpu"),
        basket_nodes=CsrMatrix.from_scipy(csr_array(incidence), "cpu"),
        basket_group=basket_group,
    )
    all_rows = torch.arange(NODES)
    src, dst = torch.tensor(pairs, dtype=torch.long).view(-1, 2).T

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paths, "WALKED_AT_ONCE", walked_at_once)
        patch.setattr(paths, "CELLS_PER_PATH", cells_per_path)
        pair_counts = index.cooccurrences(index.hops.paths(all_rows, src, dst)).counts(group_weights)
    all_counts = index.cooccurrences(index.hops.paths_to_all(all_rows)).counts(group_weights)

    expected = np.einsum("kb,bu,bv->kuv", group_weights[:, basket_group], incidence, incidence)
    np.testing.assert_array_equal(pair_counts, torch.from_numpy(expected)[:, src, dst])
    np.testing.assert_array_equal(all_counts, expected.reshape(2, -1))
