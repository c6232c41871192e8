"""Numbers the positive links of all ranks, so that a batch is the same under any partition."""

from collections.abc import Sequence

import torch
from torch import Tensor

from good_dist.config.schema import NegativesConfig
from good_dist.distributed.partition_book import PartitionBook
from good_dist.nn.subgraph import Pairs, Rows
from good_dist.sampling import keyed
from good_dist.sampling.negatives import NegativeRequest, NegativeSampler
from good_dist.sampling.pair_pools import Grid, LocalTriples, Triples
from good_dist.tasks.job import Job
from good_sharding.snapshots import Snapshot


class LinkTable:
    """The positive links of `labels`, one snapshot for each target, from which batches of pairs are drawn.

    The links are numbered from 0 to `links` - 1, in order of src, and each lies with the owner of its src.
    A negative joins two products that are known by `season`, and is none of `all_links`, which are by default
    the labels themselves. Every rank must build the table, and call each method.
    """

    def __init__(
        self,
        job: Job,
        book: PartitionBook,
        labels: Sequence[Snapshot],
        season: int,
        all_links: Sequence[Snapshot] | None = None,
    ) -> None:
        dataset = job.dataset
        node_types = torch.from_numpy(dataset.products.type_ids).to(book.world.device)
        is_known = torch.from_numpy(dataset.known_products(season)).to(book.world.device)
        self._book = book
        self._grid = Grid(book, node_types, len(labels))
        self._negative_sampler = NegativeSampler(job, self._grid, all_links or labels, is_known, labels)

        cells, _ = self._grid.cells_of([dataset.rows([label], book.local_ids, "out") for label in labels])
        if not dataset.metadata.directed:
            # A link is stored in both directions. A chequerboard keeps one, evenly over the nodes.
            src, _, dst = self._grid.triples(cells)
            cells = cells[(src < dst) == ((src + dst) % 2 == 0)]
        self._cells = cells

        links_per_row = torch.bincount(cells // self._grid.cells_per_node, minlength=len(book.local_ids))
        # By node id, the number that follows that of the node's last link.
        self._stops = book.all_gather(links_per_row).cumsum(0)
        # By local row, how many links of other ranks have lower numbers than the node's.
        self._remote_before = self._stops[book.node_ids] - links_per_row.cumsum(0)
        self.links = int(self._stops[-1])

    def draw(self, link_numbers: Tensor, negatives: NegativesConfig, key: int) -> Pairs:
        """This rank's pairs of the batch that has these links and negatives for them, as node ids."""
        world = self._book.world
        links = len(link_numbers)
        positives = self._local_positives(link_numbers.to(world.device))
        drawn = self._draw_negatives(self._all_gather(positives, links), negatives, key)

        # Among all pairs of the batch, the positives come first, then one negative for each, and so on.
        pair_index = torch.cat([positives.index, *(links + sample.index for sample in drawn)])
        triples = Triples.concatenate([positives.triples, *(sample.triples for sample in drawn)])
        target, order = triples.target.sort(stable=True)
        pair_index = pair_index[order]
        return Pairs(
            src=triples.src[order],
            dst=triples.dst[order],
            target=target,
            label=pair_index < links,
            link_index=pair_index % max(links, 1),
            rows=Rows(keyed.noise(keyed.key(key, "rows"), pair_index), world.all_reduce),
            target_sizes=torch.bincount(target, minlength=self._grid.targets).tolist(),
            links=links,
        )

    def fixed_sample(self, max_links: int, negatives: NegativesConfig, purpose: str) -> Pairs:
        """Up to `max_links` random links with their negatives. The draws depend on `purpose`, not the run."""
        key = keyed.key(purpose)
        return self.draw(keyed.subset(key, self.links, max_links), negatives, key)

    def _local_positives(self, link_numbers: Tensor) -> LocalTriples:
        """Those of the links with these numbers that lie on this rank."""
        src = torch.searchsorted(self._stops, link_numbers, right=True)
        index, local_rows = self._book.find_local(src)
        cells = self._cells[link_numbers[index] - self._remote_before[local_rows]]
        return LocalTriples(index, self._grid.triples(cells))

    def _all_gather(self, positives: LocalTriples, links: int) -> Triples:
        """All ranks' positives in the batch's order. Each lies on one rank, so a sum gathers them."""
        local = torch.stack(positives.triples)
        padded = local.new_zeros(len(local), links).index_copy_(1, positives.index, local)
        return Triples(*self._book.world.all_reduce(padded))

    def _draw_negatives(self, positives: Triples, negatives: NegativesConfig, key: int) -> list[LocalTriples]:
        """This rank's negatives from each strategy of `negatives.mix`, indexed among all of the batch's."""
        links = len(positives.src)
        slots = torch.arange(links * negatives.per_link, device=self._book.world.device)
        # The strategies' weights lie end to end, and a random point among them chooses one for each slot.
        points = keyed.uniform(keyed.key(key, "sampler"), slots) * sum(negatives.mix.values())
        start = 0.0
        drawn = []
        for strategy, weight in sorted(negatives.mix.items()):
            if not weight:
                continue
            chosen = slots[(start <= points) & (points < start + weight)]
            request = NegativeRequest(positives, chosen % max(links, 1), chosen, key)
            drawn.append(self._negative_sampler.sample(strategy, request).reindexed(chosen))
            start += weight
        return drawn
