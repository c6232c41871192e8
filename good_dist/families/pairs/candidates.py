"""Candidate generation for large catalogues: the decoder, approximated by one matrix product."""

import torch
from torch import Tensor

from good_dist.families.pairs.encodings import EncodingTable, Role
from good_dist.families.pairs.similarity import RESOLUTIONS

# A node's prior is this quantile of its residuals, so that a node which suits only some queries is kept.
PRIOR_QUANTILE = 0.9
# A query's logits are measured from the mean of its best 1 in this many, as only the top of its list matters.
TOP_ONE_IN = 32


class BilinearApproximation:
    """logit(u, v) ≈ prior_v + Σ_j c_j x_j(u) · x_j(v), up to a constant for each query u.

    The x_j are the vectors whose dot products the decoder sees: leading spectral dimensions, content and
    factors. The slopes c are fitted by least squares to the exact `logits` [Q, N] of some `queries` [Q].
    """

    def __init__(self, table: EncodingTable, queries: Tensor, logits: Tensor) -> None:
        dst_terms = _terms(table, "dst")
        src_terms = _terms(table.subset(queries), "src")
        dots = torch.stack([src @ dst.T for src, dst in zip(src_terms, dst_terms, strict=True)])
        top_logits = logits.topk(table.nodes // TOP_ONE_IN + 1).values
        relative_logits = logits - top_logits.mean(1, keepdim=True)

        self._slopes = _fit_slopes(dots, relative_logits)
        residuals = relative_logits - torch.tensordot(self._slopes, dots, 1)
        self._prior = residuals.kthvalue(int(PRIOR_QUANTILE * len(queries)), dim=0).values
        self._dst_vectors = torch.cat([term.T for term in dst_terms])  # [D, N]
        self.high_prior = float(self._prior.kthvalue(int(PRIOR_QUANTILE * table.nodes)).values)

    def score_all(self, queries: EncodingTable) -> Tensor:
        """The approximate logits [Q, N] of the links from these nodes to every node."""
        terms = [slope * term for slope, term in zip(self._slopes, _terms(queries, "src"), strict=True)]
        return torch.addmm(self._prior, torch.cat(terms, dim=1), self._dst_vectors)


def _terms(table: EncodingTable, role: Role) -> list[Tensor]:
    """The approximate logits [Q, N] of the links from these nodes to every node."""
    similarity = table.similarity
    terms = []
    for dimensions, norm in zip(RESOLUTIONS, similarity.spectral_norms().split(1, dim=1), strict=True):
        leading = similarity.spectral[:, :dimensions]
        terms.append(leading / norm)
        terms.append(leading / norm**0.5)
    return [*terms, similarity.content, table.encoding(role).factors.T]


def _fit_slopes(x: Tensor, y: Tensor) -> Tensor:
    """The least-squares slopes [J] of y [Q, N] on x [J, Q, N], with an intercept for each of the N nodes."""
    centred_x = (x - x.mean(1, keepdim=True)).flatten(1)
    centred_y = (y - y.mean(0)).flatten()
    inverse_gram: Tensor = torch.linalg.pinv(centred_x @ centred_x.T, rtol=1e-5, hermitian=True)
    return inverse_gram @ (centred_x @ centred_y)
