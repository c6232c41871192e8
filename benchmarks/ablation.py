"""good-pairs with one part taken away at a time, on the test season. It prints a table.

    python benchmarks/ablation.py [--config FILE] [--seeds 3] [--jobs 2] [--out runs/ablation] [key=value ...]

Finished runs are kept, so the same command goes on where it stopped.
"""

import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import GOOD_DIST, cost, parser_of, print_header, print_row

VARIANTS = {
    "Full model": [],
    "No graph encoder": ["model.graph_encoder=false"],
    "No pair evidence": ["model.pair_evidence=false"],
    "No disentangler": ["model.mixing_loss_weight=0"],
    "No own history": ["task.own_history=false"],
}
METRICS = ("ndcg@20", "roc_auc", "matched_roc_auc", "new_pair_roc_auc")


def main():
    parser = parser_of(__doc__)
    parser.add_argument("--config")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/ablation"))
    parser.add_argument("overrides", nargs="*")
    args = parser.parse_args()
    train = [*GOOD_DIST, "train", *(["--config", args.config] if args.config else [])]
    threads = {"OMP_NUM_THREADS": str(max(os.cpu_count() // args.jobs, 1))}

    def run(name, seed):
        """The test figures are those of the weights before the refit, so there need be none."""
        folder = args.out / f"{name.lower().replace(' ', '-')}-{seed}"
        settings = [*VARIANTS[name], "train.refit_steps=0", "train.max_steps=800", *args.overrides]
        cost([*train, *settings, f"train.seed={seed}", f"run.dir={folder}"], **threads)
        return json.loads((folder / "summary.json").read_text())["overall"]["test"]

    with ThreadPoolExecutor(args.jobs) as jobs:
        runs = {name: [jobs.submit(run, name, seed) for seed in range(args.seeds)] for name in VARIANTS}
    rows = {name: [each.result()["model"] for each in futures] for name, futures in runs.items()}
    rows |= {name: [each] for name, each in runs["Full model"][0].result().items() if name != "model"}
    print_header("", *METRICS)
    for name, seeds in rows.items():
        columns = ([each[metric] for each in seeds] for metric in METRICS)
        cells = (
            f"{statistics.fmean(x):.4f}" + (f" ± {statistics.stdev(x):.4f}" if len(x) > 1 else "")
            for x in columns
        )
        print_row(name, *cells)


if __name__ == "__main__":
    main()
