"""How the default model's cost follows the rows, and not the markets, the targets or the ranks.

    python benchmarks/markets.py [markets] [products] [stores] [--log FILE key=value ...]

markets   The same made-up rows as 5 and as 1,000 markets, with one target, a hundred, and all.
products  A million products with a long tail, on one rank and on four, less what a tiny log takes.
stores    Every market of your log, from the raw file to a forecast, and then lists from it.
"""

import contextlib
import os
import tempfile
from pathlib import Path

from harness import GOOD_DIST, cost, in_new_process, parser_of, print_header, print_row, seconds_of
from memory import peak_gib

SHELF = 20  # products. Most of a basket is from one shelf
DAYS = 365


def write_log(path, rows, products, markets, long_tail=False):
    """Write a year of baskets of about six products. The rows are the same for any number of markets."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    baskets = rows // 6
    basket = np.sort(random.integers(baskets, size=rows))

    def popular(count, size):
        return (count ** random.random(size)).astype(int) - 1  # by Zipf's law

    on_shelf = SHELF * popular(products // SHELF + 1, baskets)[basket] + random.integers(SHELF, size=rows)
    item = np.where(random.random(rows) < 0.7, on_shelf, popular(products + 1, rows))
    if long_tail:
        item[random.permutation(rows)[:products]] = np.arange(products)  # so that every product sells
    time = np.datetime64("2024-01-01") + random.integers(DAYS, size=baskets)
    market = random.integers(1000, size=baskets) % markets
    table = {
        "basket": basket,
        "item": random.permutation(products)[item],
        "context": market[basket],
        "time": time[basket],
    }
    pl.DataFrame(table).with_columns(context=pl.format("m{}", "context")).write_parquet(path)


def targets(count):
    return f"task.targets=[{', '.join(f'm{number}' for number in range(count))}]"


def compare_markets(args):
    print_header("Markets", "Targets", "Seconds", "Peak GiB")
    for markets, count in [(5, 1), (1000, 1), (1000, 100), (5, 5), (1000, 1000)]:
        in_new_process(write_log, "log.parquet", args.rows, 3000, markets)
        with tempfile.TemporaryDirectory() as folder:
            settings = ["data.source=log.parquet", targets(count), f"run.dir={folder}/run", *args.overrides]
            seconds, gib = cost([*GOOD_DIST, "train", *settings], GOOD_DIST_CACHE=folder)
        print_row(markets, count, f"{seconds:.1f}", f"{gib:.2f}")


def compare_ranks(args):
    job = [targets(1), "train.max_steps=100", *args.overrides]
    in_new_process(write_log, "tiny.parquet", 5000, 100, 4)
    in_new_process(write_log, "wide.parquet", 4 * args.products, args.products, 4, True)
    print_header("Ranks", "Peak GiB", "Less a tiny log's", "Share")
    for_log = []
    for ranks in (1, 4):
        total = peak_gib(ranks, ["data.source=wide.parquet", *job])
        for_log.append(total - peak_gib(ranks, ["data.source=tiny.parquet", *job]))
        print_row(ranks, f"{total:.2f}", f"{for_log[-1]:.2f}", f"{for_log[-1] / for_log[0]:.2f}")


def list_speeds():
    """Lists a second, for a few markets with many products each, and for many with a few."""
    import good_dist

    forecast = good_dist.load("run")
    speeds = {}
    for markets, products in [(1, 5000), (40, 300), (400, 10)]:
        contexts = forecast.contexts[:: max(len(forecast.contexts) // markets, 1)][:markets]
        items = (
            forecast.products.table["item"].sample(min(products, len(forecast.products)), seed=0).to_list()
        )
        rows = items * len(contexts)
        row_contexts = [context for context in contexts for _ in items]
        speeds[len(contexts), len(items)] = len(rows) / seconds_of(forecast.recommend, rows, 10, row_contexts)
    return speeds


def every_store(args):
    train = [*GOOD_DIST, "train", f"data.source={args.log}", *args.overrides, "run.dir=run"]
    seconds, gib = cost(train, GOOD_DIST_CACHE="stores-cache")
    print_header("Seconds", "Peak GiB", "Cache MB", "Export MB")
    print_row(f"{seconds:.0f}", f"{gib:.2f}", megabytes("stores-cache"), megabytes("run/forecast"))
    print_header("Markets", "Products", "Lists a second")
    for (markets, products), speed in in_new_process(list_speeds).items():
        print_row(markets, products, f"{speed:,.0f}")


def megabytes(folder):
    return round(sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file()) / 1e6)


PARTS = {"markets": compare_markets, "products": compare_ranks, "stores": every_store}


def main():
    parser = parser_of(__doc__)
    parser.add_argument("words", nargs="*", help="the parts to run, and settings for their jobs")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--products", type=int, default=1_000_000)
    parser.add_argument("--log", type=os.path.abspath)
    args = parser.parse_intermixed_args()
    args.overrides = [word for word in args.words if word not in PARTS]
    parts = [word for word in args.words if word in PARTS] or ["markets", "products"]
    if "stores" in parts and not args.log:
        parser.error("stores needs --log")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["GOOD_DIST_CACHE"] = f"{folder}/cache"
        for part in parts:
            PARTS[part](args)


if __name__ == "__main__":
    main()
