"""The scorers of a pooled task's markets, each of which is made when it is asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from good_dist.families.pairs.markets.adapter import MarketAdapter, MarketState, average_shares
from good_dist.families.pairs.markets.history import MARKET_PAIR_HEADS, MarketHistory
from good_dist.families.pairs.markets.peers import CLOSE_PEERS
from good_dist.families.pairs.markets.scorer import Market, MarketScorer
from good_dist.families.pairs.markets.stored_format import StoredMarkets, load_markets, save_markets
from good_dist.families.pairs.markets.table import Slots
from good_dist.families.pairs.scorer import LEANED_ON, PairScorer
from good_dist.families.pairs.volume import VolumeForecast
from good_dist.retrieval.exportable import ExpectedBaskets, ExportableScorer, TargetScorers

# A product's degree and its rates are separate forecasts, which agree to a few percent. Where chance exceeded
# the rates, all its affinities would be negative, and products that hardly sell would fill its list. So
# chance errs on the low side.
CHANCE_SCALE = 0.95
ADAPTED_AT_ONCE = 2**13  # products, so that their hidden units stay in the cache


@dataclass(frozen=True)
class MarketScorers(TargetScorers):
    """Holds what all markets share, which is as large as one market's scorer and the past baskets."""

    shared: PairScorer  # with the encodings that the adapter starts from. Its volume means nothing
    adapter: MarketAdapter
    history: MarketHistory
    names: Sequence[str]  # of all M markets
    targets: Sequence[int]  # each target's index among those
    volume: Callable[[int], VolumeForecast]  # of the target with this number
    shows_past: bool  # false under task.own_history=false
    all_gather: Callable[[Tensor], Tensor] = lambda rows: rows  # from the rows of `shared.local_ids` to all

    def __len__(self) -> int:
        return len(self.targets)

    @torch.no_grad()
    def __getitem__(self, index: int) -> MarketScorer:
        shared = self.shared
        assert shared.rates is not None
        slots = self._slots(index)
        state = self.adapter.market_state(self.history.table, slots)
        adapted = self._adapt(slots, state)
        if self._rests_on_description(slots):
            undescribed = slots._replace(is_described=~slots.is_described)
            generic = self._adapt(undescribed, self.adapter.market_state(self.history.table, undescribed))
            adapted = average_shares(adapted, generic)
        table = replace(shared.table, packed=self.all_gather(adapted), market_heads=MARKET_PAIR_HEADS)

        rates = shared.rates.for_market(table, self.volume(index))
        return MarketScorer(
            table=table,
            pair_attention=shared.pair_attention,
            decoder_weights=shared.decoder_weights,
            baskets=shared.baskets,
            provenance=shared.provenance,
            rates=rates._replace(degrees=CHANCE_SCALE * rates.degrees),
            local_ids=shared.local_ids,
            market=Market(self.names[self.targets[index]], slots, state.pair_weights, self.history),
        )

    def probes(self) -> Sequence[ExportableScorer]:
        return [self[0]]

    def expected_baskets(self, index: int) -> ExpectedBaskets:
        volume, is_assumed = self.volume(index)
        return ExpectedBaskets(volume.baskets, is_assumed)

    @torch.no_grad()
    def leans_on(self, index: int) -> dict[str, float]:
        """The target's closest peers, with their shares of that head's attention."""
        weights = self.adapter.peers(self.history.table, self._slots(index)).weights[0, :, CLOSE_PEERS]
        shares, markets = weights.topk(min(LEANED_ON, len(weights)))
        pairs = zip(markets.tolist(), shares.tolist(), strict=True)
        return {self.names[market]: share for market, share in pairs if share}

    def head(self, index: int) -> dict[str, Tensor]:
        return {}

    def save_shared(self, folder: Path) -> dict[str, Any]:
        volumes = [self.volume(index) for index in range(len(self))]
        save_markets(folder, StoredMarkets(self.shared.head(), self.adapter, self.history, volumes))
        return self.shared.save_shared(folder) | {"markets": list(self.names), "own_history": self.shows_past}

    def _adapt(self, slots: Slots, state: MarketState) -> Tensor:
        """The packed encodings of the local nodes in the market of a single slot."""
        shared = self.shared
        packed = shared.table.packed if shared.local_ids is None else shared.table.packed[shared.local_ids]
        rows = torch.arange(len(packed), device=shared.device)
        sums = self.history.node_sums(rows, slots, state.peer_weights)[:, 0]
        chunks = zip(packed.split(ADAPTED_AT_ONCE), sums.split(ADAPTED_AT_ONCE), strict=True)
        return torch.cat([self.adapter(*chunk, state, rows.new_zeros(1)) for chunk in chunks])

    def _rests_on_description(self, slots: Slots) -> bool:
        """Whether a description is all that is known of a single slot's market."""
        is_described = self.history.table.term_weights[slots.market].any()
        return bool(is_described and not (slots.shows_past or slots.is_liked.any()))

    def _slots(self, index: int) -> Slots:
        return self.history.table.slots([self.targets[index]], self.shows_past)


class ExportedPairs(PairScorer):
    """Loads an export of good-pairs, whether its task was pooled or not."""

    @classmethod
    def load(
        cls,
        folder: Path,
        manifest: Mapping[str, Any],
        heads: Sequence[dict[str, Tensor]],
        device: torch.device,
    ) -> Sequence[PairScorer] | TargetScorers:
        if "markets" not in manifest:
            return PairScorer.load(folder, manifest, heads, device)
        names = manifest["markets"]
        head, adapter, history, volumes = load_markets(folder, device)
        (shared,) = PairScorer.load(folder, manifest, [head], device)
        assert isinstance(shared, PairScorer)
        index = {name: number for number, name in enumerate(names)}
        targets = [index[context] for context in manifest["contexts"]]
        return MarketScorers(
            shared, adapter, history, names, targets, volumes.__getitem__, manifest["own_history"]
        )
