"""Draw and print what out_of_core.py saved: python benchmarks/plot_out_of_core.py RESULTS IMAGE"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

results = pd.read_json(sys.argv[1], lines=True)
results = results.drop_duplicates(["data", "tool", "rate"], keep="last")
colours = {tool: f"C{number}" for number, tool in enumerate(results["tool"].unique())}

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
for ax, (name, of_data) in zip(axes.flat, results.groupby("data"), strict=False):
    for tool, rows in of_data.groupby("tool", sort=False):
        points = rows["seconds"], rows["error"]
        marker = "o" if tool.startswith("dasksemble") else "s"
        ax.plot(*points, marker=marker, markersize=3, color=colours[tool], label=tool)
        ax.scatter(*points, s=150 * rows["gigabytes"], marker=marker, c=colours[tool], alpha=0.35)
    ax.set(title=name, xlabel="Seconds to fit", ylabel="Test loss", xlim=(0, None))
    ax.margins(y=0.1)
figure.suptitle("The area of a mark is its peak memory. A line joins two learning rates.", size=10)
lines = {line.get_label(): line for ax in axes.flat for line in ax.lines}
figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, fontsize=9)
figure.savefig(sys.argv[2], dpi=90)

best = results.loc[results.groupby(["data", "tool"], sort=False)["error"].idxmin()]
print(best.to_string(index=False))
