"""Recall, nDCG and latency of ToolIndex on public routing sets.

    TOOLRAIL_CORPUS=FOLDER python benchmarks/routing.py [--model NAME_OR_FOLDER | --words-only]

Every fifth query is the development slice, on which design choices were compared. The rest is held out.
"""

import argparse
import json
import math
import os
import time
from pathlib import Path
from statistics import fmean, median, quantiles

from toolrail.routing import ToolIndex
from toolrail.tools import Tool

SETS = ("toole_single", "toole_multi", "bfcl_live_multiple")


def read(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def definition(row):
    schema = row.get("input_schema", {"type": "object", "properties": {}})
    return {"name": row["name"], "description": row["description"], "input_schema": schema}


def recall(found, right):
    return len(set(found) & set(right)) / len(right)


def ndcg(found, right, depth=5):
    gains = [1 / math.log2(rank + 2) for rank in range(depth)]
    gained = sum(gain for gain, name in zip(gains, found, strict=False) if name in right)
    return gained / sum(gains[: len(right)])


def measure(definitions, queries, embeddings):
    names = {
        Tool.from_schema(d, lambda ctx, arguments: None, effect="read"): name
        for name, d in definitions.items()
    }
    started = time.perf_counter()
    index = ToolIndex(names, embeddings)
    build = time.perf_counter() - started
    recalls, ndcgs, milliseconds, sizes = [], [], [], []
    for query in queries:
        started = time.perf_counter()
        found = [names[tool] for tool in index.search(query["query"], k=6)]
        milliseconds.append((time.perf_counter() - started) * 1000)
        recalls.append(recall(found, query["tools"]))
        ndcgs.append(ndcg(found, query["tools"]))
        sizes.append(len(json.dumps([definitions[name] for name in found])))
    held_out = [value for position, value in enumerate(recalls) if position % 5]
    return (
        f"recall@6 {fmean(recalls):.3f} (held out {fmean(held_out):.3f})  nDCG@5 {fmean(ndcgs):.3f}  "
        f"median {median(milliseconds):.2f} ms  p95 {quantiles(milliseconds, n=20)[-1]:.2f} ms  "
        f"build {build:.2f} s  definitions {fmean(sizes):,.0f} of "
        f"{len(json.dumps(list(definitions.values()))):,} characters"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default=True, help="an embedding model other than the default")
    parser.add_argument("--words-only", action="store_true", help="measure BM25 alone; needs no model")
    options = parser.parse_args()
    if not os.environ.get("TOOLRAIL_CORPUS"):
        print("Skipped: TOOLRAIL_CORPUS does not name a folder with the public test data.")
        return
    folder = Path(os.environ["TOOLRAIL_CORPUS"]) / "routing"
    for name in SETS:
        rows = read(folder / f"{name}.tools.jsonl")
        definitions = {row["name"]: definition(row) for row in rows}
        queries = read(folder / f"{name}.queries.jsonl")
        print(f"{name}: {len(definitions)} tools, {len(queries)} queries")
        print("  BM25   ", measure(definitions, queries, False), flush=True)
        if not options.words_only:
            print("  hybrid ", measure(definitions, queries, options.model), flush=True)


if __name__ == "__main__":
    main()
