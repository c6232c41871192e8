"""A market's taste: a short vector that is like another market's if the two sell the same things."""

from torch import Tensor

from good_dist.distributed.world import World
from good_dist.families.pairs.eigen import leading_eigenpairs
from good_dist.nn.sparse import CsrMatrix

TASTE_DIMENSIONS = 32
# A taste is scaled as if its squared norm were larger by this share of the mean, as a faint one is noise.
TASTE_NORM_FLOOR = 0.1


def find_tastes(shares: CsrMatrix, is_trading: Tensor, world: World) -> Tensor:
    """The leading principal components [M, D] of the roots of the markets' `shares` [local, M].

    The root keeps a few best sellers from deciding a market's taste. Every rank calls it.
    """
    assert shares.values is not None
    roots = shares.with_values(shares.values.sqrt())
    is_trading = is_trading[:, None].float()

    def centre(x: Tensor) -> Tensor:
        return (x - (x * is_trading).sum(0) / is_trading.sum().clamp(min=1)) * is_trading

    def gram_times(x: Tensor) -> Tensor:
        return centre(world.all_reduce(roots.transposed.times(roots.times(centre(x)))))

    values, vectors = leading_eigenpairs(gram_times, shares.width, TASTE_DIMENSIONS, is_trading.device)
    tastes = vectors * values.where(values > 1e-4, 0).sqrt() * is_trading
    squared_norms = tastes.square().sum(1, keepdim=True)
    floor = TASTE_NORM_FLOOR * squared_norms.sum() / is_trading.sum().clamp(min=1)
    return tastes * (squared_norms + floor + 1e-12).rsqrt()
