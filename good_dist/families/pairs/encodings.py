"""What the network computes once for each node, so that the decoder has little left to do for each pair."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from good_dist.families.pairs.attention import PAIR_HEADS
from good_dist.families.pairs.similarity import RESOLUTIONS, SimilarityVectors

FACTORS = 8  # the width of the matrix factorisation inside the decoder

Role = Literal["src", "dst"]
# A directed graph has an encoding for each role. An undirected one has a single encoding, which is both.
_ROLE_INDEX: dict[Role, int] = {"src": 0, "dst": -1}


class NodeEncoding(NamedTuple):
    """The encodings of some nodes in one role. Channels come first, where elementwise work is far faster."""

    count_normaliser: Tensor  # [pair heads, ...]: 1 / √(sales + 1), which turns co-occurrences into cosines
    spectral_normaliser: Tensor  # [resolutions, ...]: 1 / √norm of the leading spectral dimensions
    node_id: Tensor  # [1, ...]: the rank of its id among all ids in sorted order
    log_degree_share: Tensor  # [1, ...]: the forecast of the rate objective. The link objective leaves 0
    log_sales_share: Tensor  # [1, ...]: likewise
    bias: Tensor  # [1, ...]
    factors: Tensor  # [FACTORS, ...]
    hidden: Tensor  # [H, ...]: the node's term in the decoder's hidden layer
    chance: Tensor  # [market pair heads, ...]: two nodes' product is their count by chance. Pooled tasks only

    def pack(self) -> Tensor:
        """Join the fields, each [channels, N], into a row [N, W] for each node. Exports store this order."""
        return torch.cat([field.T for field in self], dim=1)

    @classmethod
    def unpack(cls, channels: Tensor, market_heads: int = 0) -> "NodeEncoding":
        """Name the parts of packed rows that have been transposed to [W, ...]. Nothing is copied."""
        widths = [PAIR_HEADS, len(RESOLUTIONS), 1, 1, 1, 1, FACTORS]
        hidden_width = len(channels) - sum(widths) - market_heads
        return cls(*channels.split([*widths, hidden_width, market_heads]))


class Endpoint(NamedTuple):
    """One endpoint of each of Q M pairs. An axis of length 1 in place of Q or M is broadcast."""

    encoding: NodeEncoding  # [channels, Q, M]
    similarity: SimilarityVectors  # [Q, M]


@dataclass(frozen=True)
class EncodingTable:
    """All that the decoder needs of N nodes, packed so that a node is one row to gather, send or store."""

    packed: Tensor  # [N, roles, W]
    similarity: SimilarityVectors  # [N], or fewer if nodes share some
    similarity_rows: Tensor | None = None  # [N]: each node's row in `similarity`. None is its own
    market_heads: int = 0  # the channels of `NodeEncoding.chance`

    @classmethod
    def pack(cls, by_role: Sequence[NodeEncoding], similarity: SimilarityVectors) -> "EncodingTable":
        """Make a table from the nodes' encodings as src and, in a directed graph, as dst."""
        return cls(torch.stack([encoding.pack() for encoding in by_role], dim=1), similarity)

    @property
    def nodes(self) -> int:
        """The number of rows."""
        return len(self.packed)

    @property
    def is_directed(self) -> bool:
        """Whether a node has one encoding as src and another as dst."""
        return self.packed.shape[1] > 1

    @property
    def roles(self) -> list[Role]:
        """The roles that have encodings of their own."""
        return ["src", "dst"] if self.is_directed else ["src"]

    def subset(self, rows: Tensor) -> "EncodingTable":
        """The table of the nodes at these rows."""
        return EncodingTable(self.packed[rows], self.similarity_of(rows), market_heads=self.market_heads)

    def exchange(self, move_rows: Callable[[Tensor], Tensor]) -> "EncodingTable":
        """The table that results if `move_rows`, a collective such as an all-gather, moves these rows."""
        return EncodingTable(move_rows(self.packed), SimilarityVectors(move_rows(self.similarity.packed)))

    def similarity_of(self, rows: Tensor) -> SimilarityVectors:
        """The vectors of the nodes at `rows`, which may have any shape."""
        if self.similarity_rows is not None:
            rows = self.similarity_rows[rows]
        return SimilarityVectors(
            self.similarity.packed.index_select(0, rows.flatten()).unflatten(0, rows.shape)
        )

    def encoding(self, role: Role) -> NodeEncoding:
        """Views [channels, N] of every node's encoding in this role."""
        return NodeEncoding.unpack(self.packed[:, _ROLE_INDEX[role]].T, self.market_heads)

    def log_shares(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The log shares of the degree [S, roles] and of the sales [S] of the nodes at `rows` [S]."""
        encodings = NodeEncoding.unpack(self.packed.index_select(0, rows).permute(2, 0, 1), self.market_heads)
        return encodings.log_degree_share[0], encodings.log_sales_share[0, :, 0]

    def gather(self, role: Role, rows: Tensor) -> Endpoint:
        """The nodes at `rows` [Q, M], as endpoints in this role."""
        encodings = self.packed[:, _ROLE_INDEX[role]].index_select(0, rows.flatten())
        channels = encodings.T.contiguous().unflatten(1, rows.shape)
        return Endpoint(NodeEncoding.unpack(channels, self.market_heads), self.similarity_of(rows))

    def tiles(self, role: Role, size: int) -> Iterator[Endpoint]:
        """Every node in order, `size` at a time, as endpoints [1, size] that pair with any queries."""
        for start in range(0, self.nodes, size):
            tile = slice(start, start + size)
            if self.similarity_rows is None:
                channels = self._channels_first[_ROLE_INDEX[role], :, None, tile]
                similarity = SimilarityVectors(self.similarity.packed[None, tile])
                yield Endpoint(NodeEncoding.unpack(channels, self.market_heads), similarity)
            else:  # a catalogue this large is too dear to keep twice
                rows = torch.arange(start, min(tile.stop, self.nodes), device=self.packed.device)
                yield self.gather(role, rows[None])

    @cached_property
    def _channels_first(self) -> Tensor:
        """[roles, W, N], transposed once for all the scans of the catalogue."""
        return self.packed.permute(1, 2, 0).contiguous()
