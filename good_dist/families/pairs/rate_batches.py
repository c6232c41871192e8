"""The training batches of the rate objective: queries with counted partners, single nodes, and real carts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import torch
from torch import Tensor

from good_dist.distributed.partition_book import distinct
from good_dist.families.pairs.archive import Past
from good_dist.families.pairs.batches import Lists, QueryBatches
from good_dist.families.pairs.count_tables import KnownProducts
from good_dist.families.pairs.inputs import (
    CartLabels,
    MarketBatch,
    NodeLabels,
    PairLists,
    QueryBatch,
    RateLabels,
)
from good_dist.families.pairs.markets.sampling import SlotSampler
from good_dist.families.pairs.markets.table import Slots
from good_dist.families.pairs.paths import TwoHops
from good_dist.families.pairs.rate_sampling import TRUE_PARTNERS, RateSampler
from good_dist.tasks.windows import Window

# A batch has single nodes and carts in proportion to its queries.
NODES_PER_QUERY = 6
QUERIES_PER_CART = 5


class RateBatches(QueryBatches):
    """A batch is of one market or, in a pooled task, of several markets of one season."""

    def _draw(self, window: Window, key: int) -> QueryBatch:
        sampler = self._rate_sampler(window)
        graph = self._feature_builder.training_neighbours(window)
        slot_labels = self._book.node_ids.new_zeros(1)
        slots = None
        if self._job.task.pools:
            slot_labels, slots = self._slot_sampler(window).sample(key)

        per_slot = math.ceil(self._links_per_batch / TRUE_PARTNERS / len(slot_labels))
        queries = sampler.queries(slot_labels, per_slot, key)
        partners = sampler.partners(queries, slot_labels, graph, key)
        nodes = sampler.nodes(slot_labels, NODES_PER_QUERY * per_slot, key)
        carts, cart_slots, additions = sampler.carts(
            slot_labels, math.ceil(per_slot / QUERIES_PER_CART), graph, key
        )
        local_lines, line_rows = self._book.find_local(carts.node_ids)
        cart_index = carts.cart_index[local_lines]
        line_slots = cart_slots[cart_index]
        lists = Lists(queries.rows, partners.node_ids)
        lines = Lists(line_rows, additions.node_ids[cart_index])

        query_ids = self._book.node_ids[queries.rows]
        node_sets = [
            query_ids,
            partners.node_ids,
            nodes.node_ids,
            carts.node_ids[local_lines],
            lines.partners,
        ]
        seeds, rows = self._sample_seeds(window, node_sets, key)
        markets = None
        if slots:
            set_slots = [queries.slots, queries.slots[:, None], nodes.slots, line_slots, line_slots[:, None]]
            markets, rows = self._place_in_markets(window, slots, node_sets, rows, set_slots)
        src, dst, node_rows, line_src, line_dst = rows
        pairs = self._pair_lists(window, lists, src, dst, graph, key)
        cart_pairs = self._pair_lists(window, lines, line_src, line_dst, graph, key)
        if markets:
            pairs = self._count_in_markets(window, markets, pairs, lists, queries.slots)
            cart_pairs = self._count_in_markets(window, markets, cart_pairs, lines, line_slots)

        labels = RateLabels(
            counts=partners.counts,
            importance=self._without_cold(partners.importance, partners.node_ids, key),
            query_importance=pairs.is_warm * queries.importance,
            occurrences=sampler.occurrences[slot_labels[queries.slots]],
            nodes=NodeLabels(
                rows=node_rows,
                degree_shares=nodes.degree_shares,
                sales_shares=nodes.sales_shares,
                importance=self._without_cold(nodes.importance, nodes.node_ids, key),
            ),
            carts=CartLabels(
                lines=cart_pairs,
                cart_index=cart_index,
                sizes=carts.sizes,
                is_added=additions.counts,
                importance=self._without_cold(additions.importance, additions.node_ids, key),
            ),
        )
        batch = self._assemble(window, seeds, pairs, labels, TRUE_PARTNERS * queries.linked, key)
        return replace(batch, markets=markets)

    def _place_in_markets(
        self,
        window: Window,
        slots: Slots,
        node_sets: Sequence[Tensor],
        shared_rows: Sequence[Tensor],
        set_slots: Sequence[Tensor],
    ) -> tuple[MarketBatch, list[Tensor]]:
        """List the distinct pairs of a node and a slot that the batch must encode.

        Each of `node_sets` comes with its rows among the shared encodings, and with its nodes' slots. Also
        return each set's rows in the new list.
        """
        slot_count = len(slots.market)
        exchange, sum_rows = self._book.plan_exchange(torch.cat([ids.flatten() for ids in node_sets]))
        slot = torch.cat(
            [slot.expand_as(ids).flatten() for slot, ids in zip(set_slots, node_sets, strict=True)]
        )
        entries, index = distinct(sum_rows * slot_count + slot, sum(exchange.receive) * slot_count)
        flat_shared_rows = torch.cat([rows.flatten() for rows in shared_rows])
        markets = MarketBatch(
            history=self._feature_builder.markets.history(Past.of(window)),
            slots=slots,
            slot=entries % slot_count,
            shared_rows=torch.empty_like(entries).scatter_(0, index.long(), flat_shared_rows),
            local_rows=exchange.rows,
            fetch=exchange.fetch,
            sum_rows=entries // slot_count,
        )
        flat_rows = index.long().split([ids.numel() for ids in node_sets])
        return markets, [rows.view(ids.shape) for rows, ids in zip(flat_rows, node_sets, strict=True)]

    def _count_in_markets(
        self, window: Window, markets: MarketBatch, pairs: PairLists, lists: Lists, query_slot: Tensor
    ) -> PairLists:
        in_markets = markets.history.cooccurrences(
            self._feature_builder.history(window).baskets,
            pairs.cooccurrences,
            partial(TwoHops.paths_to_lists, partners=lists.partners),
            lists.rows,
            markets.slots,
            query_slot,
        )
        return replace(pairs, in_markets=in_markets)

    def _without_cold(self, importance: Tensor, node_ids: Tensor, key: int) -> Tensor:
        """Leave out the nodes that cold-start dropout hit, and let the others stand for them too."""
        return importance * self._is_warm(node_ids, key) / (1 - self._cold_start_rate)

    @cached_property
    def _rate_sampler(self) -> Callable[[Window], RateSampler]:
        dataset = self._job.dataset

        @cache
        def known_before(season: int) -> KnownProducts:
            return KnownProducts(
                torch.from_numpy(dataset.known_products(season - 1)).to(self._book.world.device)
            )

        log = self._feature_builder.archive.log
        return cache(lambda window: RateSampler(dataset, log, window.labels, known_before(window.season)))

    @cached_property
    def _slot_sampler(self) -> Callable[[Window], SlotSampler]:
        def build(window: Window) -> SlotSampler:
            table = self._feature_builder.markets.history(Past.of(window)).table
            return SlotSampler(self._job, window, table, self._rate_sampler(window).markets)

        return cache(build)
