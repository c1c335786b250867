"""Draw the ratios that speed.py saved: python benchmarks/plot.py RESULTS.jsonl IMAGE"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

results = pd.read_json(sys.argv[1], lines=True).drop_duplicates("case", keep="last")
figure, ax = plt.subplots(figsize=(9, 2 + 0.2 * len(results)), layout="constrained")
for section, rows in results.groupby("section", sort=False):
    bars = ax.barh(rows["case"], rows["ratio"] - 1, left=1, label=section)
    ax.bar_label(bars, [f"{ratio:.1f}x" for ratio in rows["ratio"]], padding=3, size=8)
ax.axvline(1, color="black", linewidth=0.8)
ax.set(xscale="log", xlim=(0.3, 200), xlabel="Times faster than the fastest peer")
ax.set_xticks([0.5, 1, 2, 5, 10, 20, 50, 100], ["0.5", "1", "2", "5", "10", "20", "50", "100"])
ax.set_ylim(len(results) - 0.3, -0.7)
ax.tick_params(axis="y", labelsize=8)
figure.legend(loc="outside lower center", ncols=2, fontsize=8)
figure.savefig(sys.argv[2], dpi=90)
