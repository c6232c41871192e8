"""Times `good-dist prepare` beside a pandas self-join, and then on made-up logs of 1.5M and 15M rows.

python benchmarks/prepare.py [--repeats 3]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from harness import CONFIGS, GOOD_DIST, apart, cost, parser_of, print_header, print_row

ROWS = 1_500_000, 15_000_000


def write_log(path, rows, products):
    """A year of baskets of about ten products, in four markets. Sales fall off with rank."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    basket = np.sort(random.integers(rows // 10, size=rows))
    chances = 1 / (20 + np.arange(products))
    seconds = (basket * (365 * 86_400 / (rows // 10))).astype("timedelta64[s]")
    pl.DataFrame({
        "basket": 31_000_000_000 + basket,
        "item": 800_000 + random.choice(products, rows, p=chances / chances.sum()),
        "context": pl.Series(["north", "east", "south", "west"]).gather(basket % 4),
        "time": (np.datetime64("2023-01-01") + seconds).astype("datetime64[ms]"),
        "quantity": random.integers(1, 4, size=rows),
    }).write_csv(path, datetime_format="%F %T")  # fmt: skip


def medians(command, repeats):
    """The command gets an empty cache, which is also where its `{}` points."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(cost([folder if word == "{}" else word for word in command], GOOD_DIST_CACHE=folder))
    seconds, peak = map(statistics.median, zip(*runs, strict=True))
    return f"{seconds:.2f}", f"{peak:.2f}"


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print_header("", "Seconds", "Peak GiB")
    peer = [sys.executable, Path(__file__).with_name("pandas_peer.py"), "{}"]
    print_row("The Complete Journey, pandas", *medians(peer, repeats))
    ours = [*GOOD_DIST, "prepare", "--config", CONFIGS / "journey_full.yaml"]
    print_row("The Complete Journey, good-dist", *medians(ours, repeats))
    for rows in ROWS:
        with tempfile.NamedTemporaryFile(suffix=".csv") as log:
            apart(write_log, log.name, rows, 70_000)
            print_row(
                f"{rows:,} rows of CSV", *medians([*GOOD_DIST, "prepare", f"data.source={log.name}"], 1)
            )


if __name__ == "__main__":
    main()
