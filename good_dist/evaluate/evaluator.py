"""Judges a model on the held-out links."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from statistics import fmean
from typing import Any

from torch import Tensor

from good_dist.data.task import Window
from good_dist.evaluate.baselines import BASELINES
from good_dist.evaluate.exam import Exam, Figures
from good_dist.evaluate.inference import chosen_coefficients, infer
from good_dist.metrics.ranking import FILTERED_NAMES
from good_dist.model.scorers import LinkScorer, Scorer
from good_dist.parallel.worker import Worker
from good_dist.tracking.steps import Validation
from good_sharding.snapshots import TEST, VALIDATION

MOST_CURVES = 4


class Evaluator:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._task = worker, worker.job.task
        self._selector: str = worker.job.config.train.select_by
        self._exam = cache(lambda labels: Exam(worker, labels))

    def validate(self) -> Validation:
        """The figure that picks the best step."""
        by_target = self._selecting(self._task.validation)
        figures = {target: {self._selector: value} for target, value in by_target.items()}
        baselines = self._validation_baselines
        return Validation(
            self._overall_score(by_target),
            figures,
            {target: {name: each[target] for name, each in baselines.items()} for target in by_target},
            {name: self._overall_score(each) for name, each in baselines.items()},
        )

    def summary(self, step: int) -> dict[str, Any]:
        """Every figure of the model and the baselines, by split and target."""
        worker, job = self._worker, self._worker.job
        summary: dict[str, Any] = {part: {} for part in (VALIDATION, TEST, "baselines", "overall", "seasons")}
        for split, window in job.task.held_out.items():
            if split == TEST and job.config.run.validation_only:
                continue
            baselines = self._baselines(window)
            figures: dict[str, dict[str, Figures]] = {name: {} for name in ("model", *baselines)}
            links = {}
            for target, exam, scorer in self._sittings(window, chosen_coefficients(worker)):
                links[target] = exam.links
                figures["model"][target] = exam.sit(
                    scorer, None if worker.model.loss.threshold is None else 0
                )
                for name, baseline in baselines.items():
                    figures[name][target] = exam.sit(baseline, threshold=None)
            summary[split] = figures["model"]
            summary["baselines"][split] = {
                target: {name: figures[name][target] for name in baselines} for target in links
            }
            summary["overall"][split] = {
                name: _overall(by_target, links) for name, by_target in figures.items()
            }
            if any(isinstance(label.season, int) for label in window.labels):
                summary["seasons"][split] = job.store.outline.seasons[window.season]
        score = summary["overall"][VALIDATION]["model"][self._selector]
        rivals = {
            name: each[self._selector]
            for name, each in summary["overall"][VALIDATION].items()
            if name != "model"
        }
        return summary | {
            "model": job.config.model.name,
            "step": step,
            "validation_score": score,
            "baseline_scores": rivals,
        }

    def curves(self) -> dict[str, dict[str, list[list[float]]]]:
        """The ROC curves of the last held-out split, by target and scorer."""
        *_, window = self._task.held_out.values()
        baselines = self._baselines(window)
        return {
            target: {name: exam.curve(each) for name, each in {"model": scorer, **baselines}.items()}
            for target, exam, scorer in list(self._sittings(window, chosen_coefficients(self._worker)))[
                :MOST_CURVES
            ]
        }

    def leaning(self) -> dict[str, float]:
        """How far the validation figure falls when the trained model is denied each input context."""
        window, q = self._task.validation, chosen_coefficients(self._worker)
        whole = self._overall_score(self._selecting(window, q))
        return {
            context: whole - self._overall_score(self._selecting(window.without(place), q))
            for place, context in enumerate(self._task.inputs)
        }

    @cached_property
    def _validation_baselines(self) -> dict[str, dict[str, float]]:
        window = self._task.validation
        return {
            name: {
                target: exam.figure(self._selector, baseline) for target, exam in self._exams(window).items()
            }
            for name, baseline in self._baselines(window).items()
        }

    def _selecting(self, window: Window, q: Tensor | None = None) -> dict[str, float]:
        return {
            target: exam.figure(self._selector, scorer) for target, exam, scorer in self._sittings(window, q)
        }

    def _overall_score(self, by_target: Mapping[str, float]) -> float:
        links = {target: exam.links for target, exam in self._exams(self._task.validation).items()}
        return _overall({target: {self._selector: each} for target, each in by_target.items()}, links)[
            self._selector
        ]

    def _baselines(self, window: Window) -> dict[str, Scorer]:
        return {name: baseline(self._worker, window) for name, baseline in BASELINES.items()}

    def _exams(self, window: Window) -> dict[str, Exam]:
        """Of the targets that have links to find."""
        linked = self._worker.job.store.outline.linked
        return {labels.context: self._exam(labels) for labels in window.labels if labels in linked}

    def _sittings(self, window: Window, q: Tensor | None = None) -> Iterator[tuple[str, Exam, LinkScorer]]:
        exams = self._exams(window)
        for labels, scorer in zip(window.labels, infer(self._worker, window, q), strict=True):
            if labels.context in exams:
                yield labels.context, exams[labels.context], scorer


def _overall(by_target: Mapping[str, Figures], links: Mapping[str, int]) -> Figures:
    """Means over the targets. Filtered figures weigh them by their links, as knowledge-graph papers do."""
    overall = {}
    for name in dict.fromkeys(name for figures in by_target.values() for name in figures):
        targets = [target for target, figures in by_target.items() if name in figures]
        weights = [links[target] if name in FILTERED_NAMES else 1 for target in targets]
        overall[name] = fmean([by_target[target][name] for target in targets], weights)
    return overall
