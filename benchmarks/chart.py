"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

DOCS = Path(__file__).parents[1] / "docs"
SIDE = r" [\d,.]+ \| `?([A-Za-z.]+)`? \| ([\d,.]+)x \|"
ROW = re.compile(rf"^\| `(\w+)` \|{SIDE}{SIDE}$", re.MULTILINE)

names, *columns = zip(*ROW.findall((DOCS / "performance.md").read_text("utf-8")), strict=True)
plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": ""})
figure, axes = plt.subplots(figsize=(7.5, 6), layout="constrained")
sides = (-0.2, "Steady call", *columns[:2]), (0.2, "First call", *columns[2:])
for shift, label, rivals, cells in sides:
    ratios = np.array([float(cell.replace(",", "")) for cell in cells])
    bars = axes.barh(np.arange(len(names)) + shift, ratios - 1, 0.4, left=1, label=label)
    labels = [f"{cell}x {rival}" for cell, rival in zip(cells, rivals, strict=True)]
    axes.bar_label(bars, labels, padding=2, fontsize=7)
axes.set(xscale="log", xlim=(0.02, 3e4), xlabel="Times faster than the best other tool")
axes.axvline(1, color="black", linewidth=0.8)
axes.set_yticks(range(len(names)), names)
axes.invert_yaxis()
axes.legend(frameon=False)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
