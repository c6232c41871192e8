"""Fills in the page. Jinja escapes every value, and the page's security policy lets it load nothing."""

import base64
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from good_dist.evaluation.backtest_summary import BacktestSummary
from good_dist.evaluation.spread import describe_attention
from good_dist.reporting.backtest import lead_table
from good_dist.reporting.html import sections
from good_dist.reporting.html.finished_run import FinishedRun, load_runs
from good_dist.reporting.html.product_search import MAX_LISTS, build_search
from good_dist.reporting.plain_words import plain_verdict
from good_dist.runs.backtest_folder import BacktestFolder
from good_sharding.errors import UserError
from good_sharding.formats import BACKTEST
from good_sharding.publish import publish_file

SIGNATURE = b'<meta name="generator" content="good-dist">'  # marks a file that a report may overwrite


def write_report(paths: Sequence[Path], out: Path) -> None:
    """Write a page about the run or the backtest at one path, or one that compares the runs at several."""
    if out.is_file() and out.stat().st_size and SIGNATURE not in out.read_bytes():
        raise UserError(f"{out} exists, and is not a report. Give another --out.")
    is_backtest = len(paths) == 1 and BACKTEST.holds(paths[0])
    page = _backtest_page(BacktestFolder(paths[0])) if is_backtest else _runs_page(load_runs(paths))
    with publish_file(out) as draft:
        draft.write_text(page, encoding="utf-8", newline="\n")


def _runs_page(runs: Sequence[FinishedRun]) -> str:
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs compared"
    searches = [build_search(run, MAX_LISTS // len(runs)) for run in runs]
    groups = sections.comparable_groups(runs)
    return _render("page.html", title=title, runs=runs, groups=groups, searches=searches)


def _backtest_page(folder: BacktestFolder) -> str:
    BACKTEST.read(folder.path)
    if not folder.summary.exists():
        raise UserError(f"{folder.path} has not finished, so there is nothing to report.")
    summary = BacktestSummary.from_json(json.loads(folder.summary.read_bytes()))
    header, rows = lead_table(summary)
    return _render(
        "backtest.html", title=folder.path.resolve().name, summary=summary, header=header, rows=rows
    )


def _format_amount(amount: float) -> str:
    """Such as `1,909`, `28`, `2.5` or `0.031`."""
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"


def _render(template: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("good_dist.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters["amount"] = _format_amount
    environment.filters["attention"] = describe_attention

    # The policy admits only the script with this digest.
    script = environment.get_template("search.js").render()
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template(template).render(
        **values,
        plain_verdict=plain_verdict,
        sections=sections,
        script=script,
        script_digest=script_digest,
    )
