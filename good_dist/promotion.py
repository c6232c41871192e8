"""Decides whether a run's forecast may replace the served one, and says what would change."""

import json
from pathlib import Path

import polars as pl
from rich.console import Console

from good_dist.evaluation.metrics import metric_title
from good_dist.evaluation.summary import Summary
from good_dist.evaluation.verdict import Finding, Outcome, find_findings
from good_dist.io.stages import stage
from good_dist.reporting.console import print_table
from good_dist.reporting.metric_tables import DECIMALS
from good_dist.reporting.showcase import items_by_sales, shown_markets
from good_dist.runs.folder import RunFolder
from good_dist.serving.export import load_forecast, save_forecast
from good_dist.serving.forecast import Forecast
from good_sharding.errors import UserError, listing
from good_sharding.formats import EXPORT
from good_sharding.replacing import recover

COMPARED_MARKETS = 4
COMPARED_PRODUCTS = 200  # in each


def promote_run(
    run: Path, served: Path, previous: Path | None, tolerates_noise: bool, console: Console
) -> bool:
    """Export the run's forecast to `served`, unless there is a reason not to. Return whether it was."""
    summary = _read_summary(run)
    summaries = {"new": summary} | ({"previous": _read_summary(previous)} if previous else {})
    forecast = load_forecast(run)
    recover(served)
    EXPORT.check_replaceable(served)
    old = load_forecast(served) if EXPORT.holds(served) else None

    _print_figures(console, summaries)
    console.print()
    findings = find_findings(summary.final_split.overall)
    objections = [f"{summary.model} {finding}" for finding in findings if _is_loss(finding, tolerates_noise)]
    if old:
        with stage("Comparing the two forecasts"):
            console.print(_describe_changes(old, forecast))
        if _is_earlier(forecast, old):
            objections.append(f"the new one is for {forecast.period}, and the served one for {old.period}")
    if objections:
        console.print(f"{served} stays as it is: {'; '.join(objections)}.", style="bold red")
        return False
    save_forecast(forecast, served)
    period = f", for {forecast.period}" if forecast.period else ""
    console.print(f"{served} now has the forecast of {run}{period}.", style="bold")
    return True


def _read_summary(run: Path) -> Summary:
    file = RunFolder(run).summary
    if not file.exists():
        raise UserError(f"{run} is not a finished run, so it has no figures to judge it by.")
    return Summary.from_json(json.loads(file.read_bytes()))


def _is_loss(finding: Finding, tolerates_noise: bool) -> bool:
    """A shortfall that has no interval cannot be shown to be noise."""
    interval = finding.gain.interval if finding.gain else None
    may_be_noise = interval is not None and interval[1] >= 0
    return finding.outcome is Outcome.LOSS and not (tolerates_noise and may_be_noise)


def _is_earlier(forecast: Forecast, other: Forecast) -> bool:
    first_day = forecast.period.first_day if forecast.period else None
    other_first_day = other.period.first_day if other.period else None
    return first_day is not None and other_first_day is not None and first_day < other_first_day


def _print_figures(console: Console, summaries: dict[str, Summary]) -> None:
    """Print each run's figures on its own final split, as the lead is what compares across seasons."""
    rows = []
    for name, summary in summaries.items():
        split = summary.final_split
        for finding in find_findings(split.overall):
            lead = finding.model_value - finding.baseline_value
            figures = [f"{finding.model_value:.{DECIMALS}f}", f"{lead:+.{DECIMALS}f}"]
            rows.append([metric_title(finding.metric), name, split.season or "", *figures])
    header = ["metric", "run", "held-out season", "value", "lead"]
    print_table(console, "The lead is over the best baseline", header, sorted(rows), text_columns=(0, 1, 2))


def _describe_changes(old: Forecast, new: Forecast) -> str:
    """Sentences on the products and the markets that come and go, and on how much the lists change."""
    old_items = old.products.table["item"]
    new_items = new.products.table["item"]
    gained = old.products.node_ids(new_items).null_count()
    lost = new.products.node_ids(old_items).null_count()
    sentences = [f"Against the served forecast, it gains {gained:,} products and loses {lost:,}."]
    if opened := [context for context in new.contexts if context not in old.targets]:
        sentences.append(f"New markets: {listing(opened, COMPARED_MARKETS)}.")
    if closed := [context for context in old.contexts if context not in new.targets]:
        sentences.append(f"Markets that it no longer answers for: {listing(closed, COMPARED_MARKETS)}.")

    markets = [context for context in shown_markets(new) if context in old.targets][:COMPARED_MARKETS]
    if markets and gained < len(new_items):
        is_kept = pl.concat([_kept_partners(old, new, market) for market in markets])
        share = is_kept.sum() / max(len(is_kept), 1)
        sentences.append(
            f"In a sample of the top tens in {listing(markets)}, {share:.0%} of the partners stay."
        )
    return " ".join(sentences)


def _kept_partners(old: Forecast, new: Forecast, market: str) -> pl.Series:
    """Whether each old partner is still listed, for the best sellers or else the first shared products."""
    items = items_by_sales(new, market)
    items = items.filter(old.products.node_ids(items).is_not_null())[:COMPARED_PRODUCTS]
    before, after = (forecast.recommend(items, context=market) for forecast in (old, new))
    return before.join(after, on=["src", "dst"], how="left")["rank_right"].is_not_null()
