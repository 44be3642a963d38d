"""Redaction: speed against Presidio's four pattern recognisers, and growth on hostile text.

    TOOLRAIL_CORPUS=... python benchmarks/privacy.py [--presidio PYTHON]

PYTHON is an interpreter that has presidio-analyzer (by default this one). No language model is loaded.
All times are CPU time.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 5
HOSTILE = [
    "1",
    "a@",
    "a@a.",
    "a.",
    "1 ",
    "030 ",
    "4111 ",
    "+49 30 ",
    "phone 1",
    "(1",
    "DE89 ",
    "[EMAIL_",
    "\\n",
    "Ann ",
]


def seconds(work, items):
    started = time.process_time()
    results = [work(item) for item in items]
    return time.process_time() - started, results


def presidio_worker():
    """Answers each line of texts with the time taken and the number flagged."""
    import tldextract
    from presidio_analyzer import predefined_recognizers as recognizers

    # The email recogniser would otherwise download the public suffix list.
    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    names = ["EmailRecognizer", "PhoneRecognizer", "CreditCardRecognizer", "IbanRecognizer"]
    four = [getattr(recognizers, name)() for name in names]

    def analyze(text):
        return [hit for one in four for hit in one.analyze(text, one.supported_entities, None)]

    analyze("Warm up with a@example.org, +49 30 1234567")
    for line in sys.stdin:
        taken, results = seconds(analyze, json.loads(line))
        print(json.dumps([taken, sum(map(bool, results))]), flush=True)


def compare(orders, python):
    from toolrail.privacy.vault import Redactor, Vault

    redactor = Redactor()
    vault = Vault(redactor, "salt")
    totals = {"Presidio": [0, 0], "Redactor.find, as JSON text": [0, 0], "Vault.redact, as values": [0, 0]}
    command = [python, "-P", __file__, "--worker"]  # -P: the other benchmarks must not shadow its imports
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as worker:
        for turn in range(ROUNDS):  # in turns, so that all meet the same load on the machine
            part = orders[turn::ROUNDS]
            texts = [json.dumps(order) for order in part]
            print(json.dumps(texts), file=worker.stdin, flush=True)
            if not (answer := worker.stdout.readline()):
                sys.exit(
                    "Presidio did not run. Install presidio-analyzer, or name its Python with --presidio."
                )
            find_time, spans = seconds(redactor.find, texts)
            redact_time, redacted = seconds(vault.redact, part)
            changed = sum(after != before for after, before in zip(redacted, part, strict=True))
            rows = [json.loads(answer), (find_time, sum(map(bool, spans))), (redact_time, changed)]
            for total, (taken, touched) in zip(totals.values(), rows, strict=True):
                total[0] += taken
                total[1] += touched
    print(f"{len(orders)} orders of {statistics.mean(len(json.dumps(order)) for order in orders):.0f} bytes")
    for name, (taken, touched) in totals.items():
        speed = totals["Presidio"][0] / taken
        print(f"{name:28} {taken / len(orders) * 1e6:7.0f} µs each {speed:5.0f}x {touched:5} touched")


def growth():
    from toolrail.privacy.marks import Marked
    from toolrail.privacy.vault import Redactor, Vault

    vault = Vault(Redactor(), "salt")
    vault.redact({"name": "Ann Ann Lee", "phone": "0301234567"}, [Marked("name", "Ann Ann Lee", "name")])

    def stream(text):
        output = vault.stream("display")
        return [output.feed(text[at : at + 16]) for at in range(0, len(text), 16)], output.flush()

    print("\nµs per character; flat means linear. Streams come in deltas of 16.")
    print(f"{'repeated':12}{'10 kB':>9}{'100 kB':>9}{'1 MB':>9}{'stream 4 kB':>14}{'40 kB':>9}")
    for unit in [*HOSTILE, "Your order is on its way. "]:
        cells = costs(vault.mask, unit, [10_000, 100_000, 1_000_000]) + costs(stream, unit, [4000, 40_000])
        print("{!r:12.12}{:>9}{:>9}{:>9}{:>14}{:>9}".format(unit, *cells), flush=True)


def costs(work, unit, sizes):
    """A size that would take more than 15 seconds is left out."""
    cells, each = [], 0
    for size in sizes:
        if each * size > 15:
            cells.append("-")
        else:
            each = seconds(work, [unit * (size // len(unit))])[0] / size
            cells.append(f"{each * 1e6:.2f}")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--presidio", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return presidio_worker()
    if root := os.environ.get("TOOLRAIL_CORPUS"):
        lines = (
            (Path(root) / "trajectories/tau2_retail_orders.jsonl").read_text(encoding="utf-8").splitlines()
        )
        compare([json.loads(line) for line in lines], options.presidio)
    else:
        print("No comparison: TOOLRAIL_CORPUS does not name a folder with the public test data.")
    return growth()


if __name__ == "__main__":
    main()
