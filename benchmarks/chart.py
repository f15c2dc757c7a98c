"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| `(\w+)` \|.*? ([\d,.]+)x \|.*? ([\d,.]+)x \|", re.MULTILINE)

names, *columns = zip(*ROW.findall((DOCS / "performance.md").read_text()), strict=True)
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
figure, axes = plt.subplots(figsize=(7.5, 6), layout="constrained")
for shift, label, column in zip((-0.2, 0.2), ("Steady call", "First call"), columns, strict=True):
    ratios = np.array([float(cell.replace(",", "")) for cell in column])
    bars = axes.barh(np.arange(len(names)) + shift, ratios - 1, 0.4, left=1, label=label)
    axes.bar_label(bars, [f"{cell}x" for cell in column], padding=2, fontsize=7)
axes.set(xscale="log", xlim=(1, 2e4), xlabel="Times faster than Catalyst 0.15")
axes.set_yticks(range(len(names)), names)
axes.invert_yaxis()
axes.legend(frameon=False)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
