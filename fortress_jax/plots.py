"""Pictures of learned splines and attention."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from matplotlib.figure import Figure


class SplineUse(NamedTuple):
    grid: Float[np.ndarray, " n"]
    curves: Float[np.ndarray, "n c"]
    """`s_spline * phi_spline` of Eq. 7 along the grid, for each channel."""
    inputs: Float[np.ndarray, "h w c"]

    @property
    def share_outside(self) -> float:
        return float((np.abs(self.inputs) > self.grid[-1]).mean())


def draw_splines(splines: dict[str, SplineUse], path: Path) -> None:
    columns = min(max(len(splines), 1), 4)
    rows = max(-(-len(splines) // columns), 1)
    figure = Figure(figsize=(3.4 * max(columns, 2), 2.7 * rows + 0.4), layout="constrained")
    figure.suptitle(
        "Learned splines (eight channels in colour) over their inputs (grey)"
        if splines
        else "This model has no splines"
    )
    for index, (name, use) in enumerate(splines.items(), start=1):
        axes, limit = figure.add_subplot(rows, columns, index), use.grid[-1]
        edges = np.linspace(-1.4 * limit, 1.4 * limit, 57)
        behind = axes.twinx()
        behind.hist(use.inputs.ravel().clip(edges[0], edges[-1]), list(edges), color="0.85")
        behind.set(yticks=[], zorder=-1)
        axes.plot(use.grid, use.curves, color="steelblue", alpha=0.08, lw=0.6)
        axes.plot(use.grid, use.curves[:, :8], lw=1.3)
        for edge in (-limit, limit):
            axes.axvline(edge, color="0.4", ls=":", lw=1)
        axes.set_title(f"{name}: {use.share_outside:.1%} outside the grid", fontsize=9)
        axes.set_facecolor("none")
    figure.savefig(path, dpi=100)


def draw_attention(
    view: UInt8[np.ndarray, "s s 3"],
    spatial: dict[str, Float[np.ndarray, "h w"]],
    channel: dict[str, Float[np.ndarray, " c"]],
    path: Path,
) -> None:
    names = list(spatial or channel)
    figure = Figure(figsize=(2.9 * (len(names) + 1), 4.6), layout="constrained")
    grid = figure.subplots(2, len(names) + 1, squeeze=False, height_ratios=(2, 1))
    for axes in grid.flat:
        axes.set_axis_off()
    grid[0, 0].imshow(view)
    grid[0, 0].set_title("what the model saw", fontsize=10)
    for name, (above, below) in zip(names, grid.T[1:], strict=True):
        if name in spatial:
            figure.colorbar(above.imshow(spatial[name], cmap="magma"), shrink=0.7)
            above.set_title(f"{name}: spatial", fontsize=10)
        if name in channel:
            below.set_axis_on()
            below.bar(range(len(channel[name])), channel[name], width=1)
            below.set(ylim=(0, 1), xlabel=f"{name}: channel")
    figure.savefig(path, dpi=100)
