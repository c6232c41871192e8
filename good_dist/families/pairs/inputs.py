"""The records that the network of good-pairs is handed."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from good_dist.families.pairs.attention import BasketGroups
from good_dist.families.pairs.cooccurrences import Cooccurrences
from good_dist.families.pairs.markets.history import MarketCooccurrences, MarketHistory
from good_dist.families.pairs.markets.table import Slots
from good_dist.families.pairs.query_messages import NeighbourPaths
from good_dist.families.pairs.similarity import SimilarityTable
from good_dist.nn.sparse import CsrMatrix
from good_dist.nn.subgraph import Subgraph


@dataclass(frozen=True)
class NodeFeatures:
    """What is known of the local nodes at the start of a window's season."""

    node_ids: Tensor  # [local]
    groups: BasketGroups
    sales: CsrMatrix  # [local, G]
    products_sold: int  # of all ranks, in the history that the window may read
    similarity: SimilarityTable
    spectral_norms: Tensor  # [local, resolutions]
    attributes: Tensor  # [local, F + T]: the content and the one-hot type
    target_index: int | None  # None for a left-out input, and for a market that gave no labels
    visible_contexts: Tensor | None  # [C] boolean: the inputs that are not left out. None is all
    is_warm: Tensor | None = None  # [local] boolean: the mask of cold-start dropout. None drops no node


@dataclass(frozen=True)
class PairLists:
    """Q of this rank's nodes, each with M partners, and the paths between them, query after query."""

    src: Tensor  # [Q]: rows of the encodings that `QueryBatch.fetch` returns
    dst: Tensor  # [Q, M]: likewise
    is_warm: Tensor  # [Q]: false where cold-start dropout hit the query, whose paths are then ignored
    cooccurrences: Cooccurrences
    neighbour_paths: NeighbourPaths | None = None
    in_markets: MarketCooccurrences | None = None  # only in a pooled task


@dataclass(frozen=True)
class LinkLabels:
    """The labels of the link objective. Each query has its positives first, and then its negatives."""

    positives_per_query: int
    importance: Tensor  # [Q, M]: how many of its query's positives, or negatives, a pair represents. May be 0
    inverse_probability: Tensor  # [Q]: 1 / the query's chance to be drawn, or 0 if it is not warm


@dataclass(frozen=True)
class NodeLabels:
    """A sample of this rank's nodes, with the shares of the market that they had."""

    rows: Tensor  # [S]: rows of the encodings that `QueryBatch.fetch` returns
    degree_shares: Tensor  # [S, roles]
    sales_shares: Tensor  # [S]
    importance: Tensor  # [S]: how many of all nodes each represents


@dataclass(frozen=True)
class CartLabels:
    """The C carts of all ranks, each with M candidates, and the lines whose products this rank owns."""

    lines: PairLists  # each line's product, with the candidates of its cart
    cart_index: Tensor  # [lines]
    sizes: Tensor  # [C]
    is_added: Tensor  # [C, M]: the candidate is in the rest of the basket
    importance: Tensor  # [C, M]: how many of all products a candidate represents


@dataclass(frozen=True)
class RateLabels:
    """The labels of the rate objective."""

    counts: Tensor  # [Q, M]: the baskets that held the pair
    importance: Tensor  # [Q, M]: how many of all its query's partners a pair represents. May be 0
    query_importance: Tensor  # [Q]: how many of all nodes a query represents, or 0 if it is not warm
    occurrences: Tensor  # [Q]: those of the `Volume` of the query's market
    nodes: NodeLabels
    carts: CartLabels  # an edge list has no carts


@dataclass(frozen=True)
class MarketBatch:
    """The E products of a pooled task's batch, each in one of its markets. The pairs index these."""

    history: MarketHistory
    slots: Slots
    slot: Tensor  # [E]
    shared_rows: Tensor  # [E]: among the encodings that `QueryBatch.fetch` returns
    local_rows: Tensor  # the local nodes whose `node_sums` some rank needs
    fetch: Callable[[Tensor], Tensor]  # from a row for each of those to the rows that `sum_rows` index
    sum_rows: Tensor  # [E]


@dataclass(frozen=True)
class QueryBatch:
    """This rank's input to one forward pass in training."""

    graph: Subgraph
    fetch: Callable[[Tensor], Tensor]  # from a row for each seed to the rows that `pairs` index
    features: NodeFeatures
    pairs: PairLists
    labels: LinkLabels | RateLabels
    mixing_key: int  # seeds the draw of the mixing coefficients
    links: int  # the positives of all ranks
    markets: MarketBatch | None = None
