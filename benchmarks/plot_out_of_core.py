"""Draw and print what out_of_core.py saved: python benchmarks/plot_out_of_core.py RESULTS IMAGE"""

import sys

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import NullFormatter, ScalarFormatter

results = pd.read_json(sys.argv[1], lines=True)
results = results.drop_duplicates(["data", "tool", "rate"], keep="last")
colours = {tool: f"C{number}" for number, tool in enumerate(results["tool"].unique())}

figure, axes = plt.subplots(2, 2, figsize=(11, 8), layout="constrained")
for ax, (name, of_data) in zip(axes.flat, results.groupby("data"), strict=False):
    for tool, rows in of_data.groupby("tool", sort=False):
        marker = "o" if tool.startswith("dasksemble") else "s"
        ax.plot(rows["seconds"], rows["error"], marker=marker, color=colours[tool], label=tool)
        best = rows.loc[rows["error"].idxmin()]
        point = best["seconds"], best["error"]
        ax.annotate(
            f"{best['gigabytes']:.1f} GB", point, (4, 4), textcoords="offset points", size=8
        )
    ax.set(title=name, xscale="log", xlabel="Seconds to fit", ylabel="Test loss")
    ax.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
lines = {line.get_label(): line for ax in axes.flat for line in ax.lines}
figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=4, fontsize=9)
figure.savefig(sys.argv[2], dpi=90)

best = results.loc[results.groupby(["data", "tool"], sort=False)["error"].idxmin()]
print(best.to_string(index=False))
