"""The commands that use a finished run or an export: score, recommend, serve and export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from good_dist.cli import options
from good_sharding.errors import UserError, listing, plain

if TYPE_CHECKING:
    from good_dist.serving.forecast import Forecast
    from good_dist.serving.questions import Answer
    from good_dist.serving.requests import Order

MAX_VOLUME_NOTES = 3  # further new markets are only named
MAX_PRINTED_ROWS = 60  # of lists, to a terminal or for many targets at once
LINES_AROUND_A_LIST = 6  # if each has its own title and legend

_details_option = click.option(
    "--details", is_flag=True, help="Also write each pair's expected baskets, confidence, lift and affinity."
)
_context_option = click.option(
    "--context", help="The target to forecast. [default: that of the table's context column, or else all]"
)
_rules_option = click.option(
    "--rules",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A YAML file of the shop's rules: stock, exclude, never_same, weigh_by, pin and at_most.",
)


@click.command()
@options.run
@click.argument("pairs")
@click.option("--out", type=options.FILE, required=True, help="Where to write src,dst,score.")
@_details_option
@_context_option
def score(run: Path, pairs: str, out: Path, details: bool, context: str | None) -> None:
    """Score the src,dst[,context] table PAIRS for next season. RUN may be an export.

    The default model's score is the probability that a pair is bought together at least once.
    """
    from good_dist.io.tables import read_table
    from good_dist.serving.answers import score_pairs
    from good_dist.serving.export import load_forecast
    from good_dist.serving.forecast import PAIR_COLUMNS
    from good_dist.serving.requests import contexts_of_table

    _check_output(out, pairs)
    table = read_table(pairs, PAIR_COLUMNS)
    forecast = load_forecast(run)
    with _naming(pairs):
        contexts = contexts_of_table(table, context, forecast.targets)
    answer = score_pairs(forecast.targets, table["src"], table["dst"], contexts, details)
    _write_answer(answer, out, names=False)
    _say_written(out, forecast)
    _say_assumed_volumes(forecast, _asked_targets(forecast, answer))


@click.command()
@options.run
@click.option("--items", metavar="TABLE", help="A table of item[,context]. [default: all products]")
@click.option("--baskets", metavar="TABLE", help="Or a table of basket,item[,context], to complete each.")
@click.option("--stock", metavar="TABLE", help="A table of item[,context]: the only partners to list.")
@_rules_option
@click.option("--top", type=click.IntRange(min=1), default=10, show_default=True, help="Partners in a list.")
@click.option(
    "--by",
    type=click.Choice(["affinity", "baskets"]),
    help="Order partners by how far they exceed chance, or by expected baskets. [default: affinity]",
)
@click.option("--fill-unknown", is_flag=True, help="Give an unknown product the market's best sellers.")
@click.option("--out", type=options.FILE, help="Where to write src,dst,rank,score. [default: print them]")
@click.option("--names", is_flag=True, help="Also write the products' names.")
@_details_option
@click.option(
    "--reasons", is_flag=True, help="Say in which markets and seasons each pair was bought together."
)
@_context_option
def recommend(
    run: Path,
    items: str | None,
    baskets: str | None,
    stock: str | None,
    rules: Path | None,
    top: int,
    by: "Order | None",
    fill_unknown: bool,
    out: Path | None,
    names: bool,
    details: bool,
    reasons: bool,
    context: str | None,
) -> None:
    """List each product's best partners for next season. RUN may be an export."""
    from good_dist.io.tables import read_table
    from good_dist.serving.answers import complete_carts, group_baskets, list_partners
    from good_dist.serving.export import load_forecast
    from good_dist.serving.forecast import BASKET_COLUMNS, ITEM_COLUMNS
    from good_dist.serving.requests import ListOptions, contexts_of_table

    _check_list_options(items, baskets, out, by, details)
    _check_output(out, items, baskets, stock)
    in_stock = read_table(stock, ITEM_COLUMNS) if stock else None
    source = baskets or items
    table = read_table(source, BASKET_COLUMNS if baskets else ITEM_COLUMNS) if source else None
    forecast = load_forecast(run)
    if table is None:
        table = forecast.products.source_keys().to_frame()
    with _naming(source):
        contexts = contexts_of_table(table, context, forecast.targets)
        if baskets:
            table, contexts = group_baskets(table, contexts)

    if not (out or baskets):
        details = details or forecast.has_rates  # printed lists always have them
    chosen = ListOptions(top, forecast.read_rules(rules, in_stock), by, details, reasons, fill_unknown)
    if baskets:
        answer = complete_carts(forecast.targets, table, contexts, chosen)
    else:
        answer = list_partners(forecast.targets, table["item"], contexts, chosen)

    if out:
        _write_answer(answer, out, names)
        _say_written(out, forecast)
    else:
        _print_lists(answer, forecast, top)
    if not baskets:  # the chance to be added next does not depend on the volume
        _say_assumed_volumes(forecast, _asked_targets(forecast, answer))


@click.command()
@options.run
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks one.")
@_rules_option
@click.option("--precompute", is_flag=True, help="Make every product's list first, for a high load.")
def serve(run: Path, host: str, port: int, rules: Path | None, precompute: bool) -> None:
    """Answer /recommend, /complete and /score over HTTP. RUN may be an export.

    It takes up a new export in the same folder, and new rules, while it runs. If the variable GOOD_DIST_TOKEN
    is set, requests need the header "Authorization: Bearer TOKEN".
    """
    from good_dist.serving.server.access import TOKEN_VARIABLE
    from good_dist.serving.server.app import run_server

    def announce(forecast: "Forecast", url: str) -> None:
        click.echo(plain(f"Serving {run}{_period_remark(forecast)}, at {url}/docs"), err=True)

    run_server(run, rules, precompute, host, port, os.environ.get(TOKEN_VARIABLE) or None, announce)


@click.command()
@options.run
@click.option("--out", type=options.NEW_FOLDER, required=True, help="The folder to make.")
@options.overrides
def export(run: Path, out: Path, overrides: tuple[str, ...]) -> None:
    """Write a self-contained folder that scores and recommends as RUN does.

    KEY=VALUE may set data.*, to forecast from a newer log without training again; task.baskets, to give a
    target's baskets a season; or model.coefficients:

    \b
      good-dist export runs/north --out this-week data.source=sales-week-41.csv
      good-dist export runs/new --out opening task.baskets.leeds=5000
    """
    if overrides:
        _export_new_forecast(run, out, overrides)
    else:
        _export_stored_forecast(run, out)


def _export_stored_forecast(run: Path, out: Path) -> None:
    """Copy the forecast that training made, which needs neither the dataset nor a checkpoint."""
    from good_dist.serving.export import load_forecast, save_forecast

    forecast = load_forecast(run)
    save_forecast(forecast, out)
    _say_written(out, forecast)
    _say_assumed_volumes(forecast, forecast.contexts)


def _export_new_forecast(run: Path, out: Path, overrides: tuple[str, ...]) -> None:
    """Forecast again from the run's weights, with other data, volumes or mixing coefficients."""
    from good_dist.reporting.console import make_console
    from good_dist.reporting.terminal import print_advice, print_dataset
    from good_dist.runs.restore import restore_forecaster
    from good_dist.serving.export import save_forecast
    from good_dist.training.forecasting import make_forecast

    model = restore_forecaster(run, overrides)
    console = make_console()
    print_dataset(console, model.job.dataset)
    if forecast := make_forecast(model):
        save_forecast(forecast, out)
        _say_written(out, forecast)
        _say_assumed_volumes(forecast, forecast.contexts)
    print_advice(console, model.job.dataset)


def _check_list_options(
    items: str | None, baskets: str | None, out: Path | None, by: "Order | None", details: bool
) -> None:
    """Refuse options of `recommend` that do not go together."""
    if items and baskets:
        raise click.UsageError("Give --items or --baskets, not both.")
    if not (items or baskets or out):
        raise click.UsageError("Give --out for the lists of all products, or --items to print a few.")
    if baskets and by:
        raise click.UsageError(
            "--by orders one product's partners, so it does not go with --baskets. "
            "What to add to a basket is ordered by its chance to be added next."
        )
    if baskets and details:
        raise click.UsageError(
            "--details describes a pair, so it does not go with --baskets, whose scores are for a whole "
            "basket. Give --reasons for the evidence, or --items for the details of one product's partners."
        )


@contextmanager
def _naming(source: str | None) -> Iterator[None]:
    """Put the name of a table in front of an error about its rows."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{source}: {error}") from None


def _asked_targets(forecast: "Forecast", answer: "Answer") -> list[str]:
    """Return the distinct targets of a request."""
    return forecast.targets.names.gather(answer.questions.targets).unique(maintain_order=True).to_list()


def _write_answer(answer: "Answer", out: Path, names: bool) -> None:
    """Write an answer batch by batch, with the products' `names` or without."""
    import polars.selectors

    from good_dist.io.results import write_batches

    with answer.stage() as progress:
        batches = answer.batches(progress)
        if not names:
            batches = (batch.drop(polars.selectors.ends_with("_name")) for batch in batches)
        write_batches(batches, out)


def _print_lists(answer: "Answer", forecast: "Forecast", top: int) -> None:
    """Print a table of lists for each target. A terminal, or a request to all targets, gets the first few."""
    from good_dist.reporting.console import make_console
    from good_dist.reporting.lists import list_title, print_recommendations

    console = make_console()
    questions = answer.questions
    shown = len(questions)
    if console.is_terminal or (questions.names_targets and not questions.is_per_row):
        lines_per_list = top + (LINES_AROUND_A_LIST if questions.names_targets else 1)
        shown = min(shown, max(MAX_PRINTED_ROWS // lines_per_list, 1))
    lists = answer.part(0, shown)
    if questions.names_targets:
        for (context,), rows in lists.group_by("context", maintain_order=True):
            print_recommendations(console, list_title(context, forecast.period), rows)
    else:
        print_recommendations(
            console, list_title(_asked_targets(forecast, answer)[0], forecast.period), lists
        )
    if shown < len(questions):
        console.print(f"\nThese are the first {shown:,} of {len(questions):,} lists. Give --out for all.")


def _say_written(out: Path, forecast: "Forecast") -> None:
    """Confirm the output on the standard error, as `out` may be the standard output."""
    click.echo(plain(f"Wrote {out}{_period_remark(forecast)}."), err=True)


def _period_remark(forecast: "Forecast") -> str:
    return f", a forecast for {forecast.period}" if forecast.period else ""


def _say_assumed_volumes(forecast: "Forecast", contexts: list[str]) -> None:
    """Say on the standard error which of these targets' rates rest on a guess of their volume."""
    notes = {context: note for context in contexts if (note := forecast.volume_note(context))}
    for note in list(notes.values())[:MAX_VOLUME_NOTES]:
        click.echo(plain(note), err=True)
    if others := list(notes)[MAX_VOLUME_NOTES:]:
        click.echo(plain(f"The same holds for {listing(others)}."), err=True)


def _check_output(out: Path | None, *inputs: str | None) -> None:
    """Refuse an output that would overwrite an input, or a file that is not an earlier result."""
    from good_dist.io.results import check_replaceable

    if out is None:
        return
    for table in inputs:
        if table and Path(table).resolve() == out.resolve():
            raise UserError(f"--out would overwrite the input {table}. Give another file.")
    check_replaceable(out)
