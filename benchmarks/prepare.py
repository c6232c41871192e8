"""Times `good-dist prepare` beside a pandas self-join, and then on made-up logs of several shapes.

python benchmarks/prepare.py [--repeats 3]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from harness import CONFIGS, GOOD_DIST, cost, in_new_process, parser_of, print_header, print_row

LOGS = [  # rows, products, markets
    (1_500_000, 70_000, 4),
    (1_500_000, 70_000, 2000),
    (1_500_000, 1_000_000, 4),
    (15_000_000, 70_000, 4),
]


def write_log(path, rows, products, markets):
    """Write a year of baskets of about ten products. Sales fall off with rank."""
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    basket = np.sort(random.integers(rows // 10, size=rows))
    chances = 1 / (20 + np.arange(products))
    seconds = (basket * (365 * 86_400 / (rows // 10))).astype("timedelta64[s]")
    pl.DataFrame({
        "basket": 31_000_000_000 + basket,
        "item": 800_000 + random.choice(products, rows, p=chances / chances.sum()),
        "context": basket % markets,
        "time": (np.datetime64("2023-01-01") + seconds).astype("datetime64[ms]"),
        "quantity": random.integers(1, 4, size=rows),
    }).write_csv(path, datetime_format="%F %T")  # fmt: skip


def print_cost(title, command, repeats):
    """Print a command's median time and peak memory. Each run has an empty cache, which `{}` stands for."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            words = [folder if word == "{}" else word for word in command]
            costs.append(cost(words, GOOD_DIST_CACHE=folder))
    seconds = statistics.median(run.seconds for run in costs)
    peak_gib = statistics.median(run.peak_gib for run in costs)
    print_row(title, f"{seconds:.2f}", f"{peak_gib:.2f}")


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print_header("", "Seconds", "Peak GiB")
    peer = [sys.executable, Path(__file__).with_name("pandas_peer.py"), "{}"]
    print_cost("The Complete Journey, pandas", peer, repeats)
    ours = [*GOOD_DIST, "prepare", "--config", CONFIGS / "journey_full.yaml"]
    print_cost("The Complete Journey, good-dist", ours, repeats)
    for rows, products, markets in LOGS:
        with tempfile.NamedTemporaryFile(suffix=".csv") as log:
            in_new_process(write_log, log.name, rows, products, markets)
            title = f"{rows:,} rows of CSV, {products:,} products, {markets:,} markets"
            print_cost(title, [*GOOD_DIST, "prepare", f"data.source={log.name}"], repeats=1)


if __name__ == "__main__":
    main()
