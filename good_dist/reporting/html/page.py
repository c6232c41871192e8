"""Fills in the page. Jinja escapes every value, and the page's security policy lets it load nothing."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from good_dist.evaluation.spread import describe_attention
from good_dist.reporting.html import sections
from good_dist.reporting.html.finished_run import FinishedRun, load_runs
from good_dist.reporting.lists import format_score
from good_sharding.errors import UserError
from good_sharding.publish import publish_file

SIGNATURE = b'<meta name="generator" content="good-dist">'  # marks a file that a report may overwrite


def write_report(paths: Sequence[Path], out: Path) -> None:
    """Write a page about the run at one path, or one that compares the runs at several."""
    if out.is_file() and out.stat().st_size and SIGNATURE not in out.read_bytes():
        raise UserError(f"{out} exists, and is not a report. Give another --out.")
    page = _render(load_runs(paths))
    with publish_file(out) as draft:
        draft.write_text(page, encoding="utf-8", newline="\n")


def _format_amount(amount: float) -> str:
    """Such as `1,909`, `28`, `2.5` or `0.031`."""
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2g}"


def _render(runs: Sequence[FinishedRun]) -> str:
    environment = Environment(
        loader=PackageLoader("good_dist.reporting.html"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["score"] = format_score
    environment.filters["amount"] = _format_amount
    environment.filters["attention"] = describe_attention
    environment.filters["percent"] = "{:.1%}".format

    # The policy admits only the script with this digest.
    script = environment.get_template("search.js").render()
    script_digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("page.html").render(
        runs=runs,
        groups=sections.comparable_groups(runs),
        sections=sections,
        script=script,
        script_digest=script_digest,
    )
