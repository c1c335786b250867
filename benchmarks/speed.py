"""dasksemble beside its peers, on the same cores, in one run.

Usage: python benchmarks/speed.py [--repeats N] [--mlens PYTHON] [--json FILE] [PATTERN ...]

Each case runs in a fresh process, where every contender runs once and the fastest peer and ours
then take turns (one turn only if that peer takes over 4 s). The ratio is the median time of that
peer over ours. "First" is our first call, with its imports, compilation and start of processes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from timeit import timeit

import numpy as np
from cases import CASES
from measure import machine, measure


def run(name, repeats):
    section, build = CASES[name]
    with build() as (contenders, error):
        first = {who: measure(call) for who, call in contenders.items()}
        peer = min((who for who in first if who != "ours"), key=lambda who: first[who][1])
        repeats = repeats if first[peer][1] < 4 else 1
        turns = [
            [timeit(contenders[who], number=1) for who in ("ours", peer)] for _ in range(repeats)
        ]
        ours, theirs = np.median(turns, axis=0)
        return {
            "section": section,
            "case": name,
            "peer": peer,
            "ratio": theirs / ours,
            "seconds": [ours, theirs],
            "first": {who: result[1] for who, result in first.items()},
            "error": {who: error(result[0]) for who, result in first.items()},
            "peak_gb": {who: result[2] / 1e9 for who, result in first.items()},
        }


def line(result):
    ours, theirs = result["seconds"]
    pair = ("ours", result["peer"])
    others = [f"{who} {s:.3g}" for who, s in result["first"].items() if who not in pair]
    cells = [
        result["case"],
        f"{ours:.3g}",
        f"{theirs:.3g} ({result['peer']})",
        f"**{result['ratio']:.1f}x**",
        " / ".join(f"{result['error'][who]:.4g}" for who in pair),
        " / ".join(f"{result['peak_gb'][who]:.1f}" for who in pair),
        f"{result['first']['ours']:.2g}",
        ", ".join(others),
    ]
    return f"| {' | '.join(cells)} |"


HEADER = """
### {}

| Work | Ours, s | Fastest peer, s | Ratio | Test error | Peak GB | First, s | Other peers, s |
|---|---|---|---|---|---|---|---|"""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="regular expressions for cases")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--mlens", help="a Python interpreter that has mlens 0.2.3")
    parser.add_argument("--json", help="append one line per case to this file")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(run(options.one, options.repeats)))
        sys.exit()
    print(machine())
    section = None
    for name in CASES:
        if any(re.search(pattern, name) for pattern in options.patterns):
            command = [sys.executable, __file__, "--one", name, "--repeats", str(options.repeats)]
            env = os.environ | {"MLENS_PYTHON": options.mlens or ""}
            printed = subprocess.check_output(command, text=True, env=env).splitlines()[-1]
            result = json.loads(printed)
            if result["section"] != section:
                print(HEADER.format(section := result["section"]))
            print(line(result), flush=True)
            if options.json:
                with open(options.json, "a") as file:
                    print(printed, file=file)
