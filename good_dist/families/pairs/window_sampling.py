"""Chooses the training window of each batch, favouring recent seasons and windows with enough links."""

import math
from collections.abc import Sequence

import numpy as np

from good_dist.families.pairs.planner import FEW_LINKS
from good_dist.sampling import keyed
from good_dist.tasks.job import Job
from good_dist.tasks.windows import Window

SEASON_DECAY = 0.6  # a window's weight against that of the next season's
POOLED_SEASON_DECAY = 0.8  # in a pooled task, whose markets all share each season's whims
# Every window's features stay in memory. So only this many are kept of the targets', and of the inputs',
MAX_WINDOWS = 16
# unless that would leave fewer than this many for each target.
WINDOWS_PER_TARGET = 4


class WindowSampler:
    """Gives each batch number a window, as often as `window_weights` says."""

    def __init__(self, job: Job, windows: Sequence[Window]) -> None:
        weights = window_weights(job, windows)
        self._windows = list(weights)
        self._cumulative_weights = np.cumsum(list(weights.values()))
        self._offset = keyed.key(job.config.train.seed, "windows") / 2**63

    def window(self, batch_number: int) -> Window:
        """This batch's window. Multiples of the golden ratio visit them more evenly than chance would."""
        point = (batch_number * (math.sqrt(5) - 1) / 2 + self._offset) % 1
        index = np.searchsorted(self._cumulative_weights, point * self._cumulative_weights[-1])
        return self._windows[int(index)]


def window_weights(job: Job, windows: Sequence[Window]) -> dict[Window, float]:
    """The windows to train on, each with a weight in proportion to its batches.

    The windows of left-out inputs divide `train.input_share` by recency, and the targets' divide the rest.
    A window then keeps links / (links + `FEW_LINKS`) of its weight, so a tiny target yields to the inputs.
    A pooled task has one window a season, and `SlotSampler` weighs its markets.
    """
    latest_season = max(window.season for window in windows)
    if job.task.pools:
        return {window: POOLED_SEASON_DECAY ** (latest_season - window.season) for window in windows}
    targets = job.task.targets
    input_share = job.config.train.input_share
    of_targets = [window for window in windows if window.labels[0].context in targets]
    of_inputs = [window for window in windows if window.labels[0].context not in targets]

    def divide(total: float, candidates: Sequence[Window], limit: int) -> dict[Window, float]:
        links = np.array([job.dataset.stats[window.labels[0]].edges for window in candidates])
        ages = np.array([latest_season - window.season for window in candidates])
        recency = SEASON_DECAY**ages + 1e-12
        weights = recency * links / (links + FEW_LINKS)
        heaviest = np.sort(np.argsort(-weights, kind="stable")[:limit])
        total_recency = recency[heaviest].sum()
        return {candidates[index]: (total + 1e-12) * weights[index] / total_recency for index in heaviest}

    target_limit = max(MAX_WINDOWS, WINDOWS_PER_TARGET * len(targets))
    return divide(1 - input_share, of_targets, target_limit) | divide(input_share, of_inputs, MAX_WINDOWS)
