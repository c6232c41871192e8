"""The losses of the rate objective. Each returns this rank's term, and the ranks' terms add up to the loss.

The network forecasts shares: s(u, v) of all of the market's pairs, and d(u) of its degree and of its sales. A
pair's rate is then λ = s · the market's total degree, which in training is known.
"""

import torch
from torch import Tensor

from good_dist.families.pairs.inputs import CartLabels, RateLabels
from good_dist.families.pairs.link_losses import AllReduce
from good_dist.families.pairs.occurrence import Occurrence

# Which partners a product has decides its list. How many it has only sets the level of its scores.
TOTAL_WEIGHT = 0.5
# Past this, exp() is continued by its tangent, so that a wild early forecast cannot overflow the gradient.
MAX_LOG_SHARE = 0.0
TINY = 1e-12


def pair_loss(
    log_shares: Tensor,
    log_degree_shares: Tensor,
    labels: RateLabels,
    occurrence: Occurrence,
    all_reduce: AllReduce,
) -> Tensor:
    """The loss of the forecast log s [Q, M]: which partners given how many, how many, and whether at all.

    - Which: the mean over queries of the cross-entropy between their counts and a softmax over the catalogue.
    - How many: the squared error of log Σ_v s(u, v) from the query's own forecast log d(u), the
      `log_degree_shares` [Q]. That is far less noisy than its observed total, and keeps lifts around 1.
    - Whether: the binary cross-entropy of all pairs under `occurrence`, per link. It trains only that.
    """
    weighted_counts = labels.counts * labels.importance
    log_totals = log_partition(log_shares, labels.importance)
    is_link = labels.counts > 0
    pair_importance = labels.importance * labels.query_importance[:, None]
    local_counts = torch.stack([weighted_counts.any(1).sum().float(), (pair_importance * is_link).sum()])
    linked_queries, links = all_reduce(local_counts).clamp(min=1)

    which = cross_entropy(log_shares, log_totals, weighted_counts).sum() / linked_queries
    errors = (log_totals - log_degree_shares.detach()) * (labels.query_importance > 0)
    how_many = errors.square().sum() / linked_queries

    log_rates = log_shares.detach() + labels.occurrences.log()[:, None]
    log_absence = occurrence.log_absence(log_rates)
    log_likelihoods = torch.where(is_link, (TINY - log_absence.expm1()).log(), log_absence)
    whether = -(log_likelihoods * pair_importance).sum() / links
    loss: Tensor = which + TOTAL_WEIGHT * how_many + whether
    return loss


def node_loss(log_degree_shares: Tensor, log_sales_shares: Tensor, labels: RateLabels) -> Tensor:
    """The Poisson loss, summed over all nodes, of their shares of the degree [S, roles] and of sales [S]."""
    nodes = labels.nodes
    degree_loss = poisson_loss(log_degree_shares, nodes.degree_shares).mean(1)
    return ((degree_loss + poisson_loss(log_sales_shares, nodes.sales_shares)) * nodes.importance).sum()


def cart_loss(scores: Tensor, carts: CartLabels) -> Tensor:
    """The mean over carts of the cross-entropy of the rest of the basket, under a softmax of `scores`.

    Every rank has all scores, and takes as much of a cart's loss as it has of the cart's lines.
    """
    losses = cross_entropy(scores, log_partition(scores, carts.importance), carts.is_added * carts.importance)
    return (losses / carts.sizes)[carts.cart_index].sum() / max(len(losses), 1)


def log_partition(scores: Tensor, importance: Tensor) -> Tensor:
    """log Σ_v exp(score) [Q] over the whole catalogue, estimated from a sample [Q, M] of it."""
    return (scores + (importance + TINY).log()).logsumexp(1)


def cross_entropy(scores: Tensor, log_totals: Tensor, weights: Tensor) -> Tensor:
    """[Q]: the mean under `weights` [Q, M] of -log softmax(scores). It is 0 for a row with no weight."""
    return (weights * (log_totals[:, None] - scores)).sum(1) / weights.sum(1).clamp(min=TINY)


def poisson_loss(log_forecast: Tensor, observed: Tensor) -> Tensor:
    """Half the Poisson deviance, μ - y + y log(y / μ). It is 0 where the forecast μ equals y."""
    excess = (log_forecast - MAX_LOG_SHARE).relu()
    forecast = (log_forecast - excess).exp() * (1 + excess)
    return forecast - observed + observed.xlogy(observed) - observed * log_forecast
