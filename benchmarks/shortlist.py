"""Recall and time of good-pairs' shortlisted top-k, against scoring every product.

    python benchmarks/shortlist.py RUN [--queries 1000] [--top 20]

A listed partner counts as found if its exact score reaches the exact list's last, as many products tie.
"""

import argparse
import time
from functools import partial

import torch

import good_dist
from good_dist.model.scorers import query_batches


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--top", type=int, default=20)
    args = parser.parse_args()
    forecast = good_dist.load(args.run)
    (scorer, candidates), nodes = next(iter(forecast.targets.values())), len(forecast.products)
    samples = {
        "at random": torch.randperm(nodes, generator=torch.Generator().manual_seed(0))[: args.queries],
        "best sellers": scorer.bags.holds.offsets.diff().topk(args.queries // 5).indices,
    }
    forecast.recommend(forecast.products.table["item"][0])  # fits the guess

    print(f"{nodes:,} products\n\n| Queries | Recall | ms a query | Exact, ms |\n|---|---|---|---|")
    for name, queries in samples.items():
        found, seconds = 0, torch.zeros(2)
        for some in query_batches(queries.to(scorer.device), nodes):
            restrict, start = partial(candidates.restrict, queries=some), time.perf_counter()
            listed = scorer.leaders(some, restrict, args.top).topk(args.top).indices.cpu()
            middle = time.perf_counter()
            exact = restrict(scorer.catalogue(some)).cpu()
            found += (exact.gather(1, listed) >= exact.topk(args.top).values[:, -1:]).sum().item()
            seconds += torch.tensor([middle - start, time.perf_counter() - middle])
        fast, slow = (1000 * seconds / len(queries)).tolist()
        print(
            f"| {len(queries):,} {name} | {found / len(queries) / args.top:.4f} | {fast:.1f} | {slow:.1f} |"
        )


if __name__ == "__main__":
    main()
