"""Thins a shape to its centreline, and cuts the spurs off.

Pixels are flat indices into a picture with an empty border. The work grows with the shape's
area, not with its box, which for a long diagonal crack is a thousand times larger.
"""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

Graph = dict[int, list[int]]

SPUR_PX = 10
SPUR_WIDTHS = 1.5
"""A side branch counts if it stands out by both `SPUR_PX` and this many crack widths."""


def _deletion_tables() -> Bool[np.ndarray, "2 256"]:
    """Which neighbourhoods lose their centre in each of the two passes (Guo and Hall, 1989).

    Bit 0 is the neighbour to the east, and the bits go round anticlockwise.
    """
    ring = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    side, corner = ring[:, ::2], ring[:, 1::2]
    next_side = np.roll(side, -1, axis=1)
    crossings = (~side & (corner | next_side)).sum(1)
    neighbours = np.minimum((side | corner).sum(1), (corner | next_side).sum(1))
    removable = (crossings == 1) & (neighbours >= 2) & (neighbours <= 3)
    kept = (corner | next_side | ~np.roll(corner, 1, axis=1)) & side
    return removable & ~kept[:, ::2].T


_DELETE = _deletion_tables()
_BITS = (1 << np.arange(8)).astype(np.uint8)


def _ring(stride: int) -> Int[np.ndarray, "8"]:
    return np.array([1, 1 - stride, -stride, -1 - stride, -1, stride - 1, stride, stride + 1])


def thin(shape: UInt8[np.ndarray, "h w"], outline: Int[np.ndarray, " n"]) -> None:
    """Thins a shape of zeros and ones in place, working inwards from its outline's pixels."""
    flat, ring = shape.reshape(-1), _ring(shape.shape[1])
    # A pixel is looked at in the two passes after its neighbourhood changed.
    earlier = latest = outline
    turn = 0
    while earlier.size or latest.size:
        pixels = np.sort(np.concatenate([earlier, latest]))
        wanted = flat[pixels] > 0
        wanted[1:] &= pixels[1:] != pixels[:-1]
        pixels = pixels[wanted]
        around = pixels[:, None] + ring
        doomed = _DELETE[turn][flat[around] @ _BITS]
        flat[pixels[doomed]] = 0
        touched = around[doomed].ravel()
        earlier, latest, turn = latest, touched[flat[touched] > 0], 1 - turn


def link(skeleton: UInt8[np.ndarray, "h w"]) -> Graph:
    """Each pixel's neighbours. A diagonal that only cuts a corner is left out."""
    flat = skeleton.reshape(-1)
    pixels = np.flatnonzero(flat.view(bool))
    around = pixels[:, None] + _ring(skeleton.shape[1])
    linked = flat[around] > 0
    linked[:, 1::2] &= ~(linked[:, ::2] | linked[:, [2, 4, 6, 0]])
    targets, bounds = around[linked].tolist(), [0, *np.cumsum(linked.sum(1)).tolist()]
    return {
        pixel: targets[start:stop]
        for pixel, (start, stop) in zip(pixels.tolist(), pairwise(bounds), strict=True)
    }


def branches(graph: Graph) -> Iterator[list[int]]:
    """The paths between the ends and junctions of a connected graph. A ring is one path."""
    nodes = [pixel for pixel, near in graph.items() if len(near) != 2] or [next(iter(graph))]
    walked = set()
    for node in nodes:
        for first in graph[node]:
            if (node, first) not in walked:
                path = _walk(graph, node, first)
                walked.add((path[-1], path[-2]))
                yield path


def _walk(graph: Graph, start: int, first: int, limit: float = math.inf) -> list[int]:
    path = [start, first]
    while len(near := graph[path[-1]]) == 2 and path[-1] != start and len(path) < limit:
        path.append(near[near[0] == path[-2]])
    return path


def prune(
    graph: Graph, stride: int, radius: Callable[[Int[np.ndarray, " n"]], Float[np.ndarray, " n"]]
) -> None:
    """Removes, in place, the short branches that a ragged outline grows on a skeleton.

    The shortest go first, and a junction keeps two branches, so a crack's own tip stays.
    """
    junctions = [pixel for pixel, near in graph.items() if len(near) > 2]
    if not junctions:
        return
    radii = radius(np.array(junctions))
    limits = radii + np.maximum(SPUR_PX, SPUR_WIDTHS * 2 * radii)
    shortest_branch = dict(zip(junctions, limits.tolist(), strict=True))
    reach = limits.max() + 2
    tips = [pixel for pixel, near in graph.items() if len(near) == 1]
    while True:
        spurs = []
        for tip in tips:
            path = _walk(graph, tip, graph[tip][0], reach)
            length = math.dist(divmod(tip, stride), divmod(path[-1], stride))
            if len(graph[path[-1]]) > 2 and length < shortest_branch[path[-1]]:
                spurs.append((length, path))
        if not spurs:
            return
        for _, (*spur, junction) in sorted(spurs):
            if len(graph[junction]) > 2:
                graph[junction].remove(spur[-1])
                for pixel in spur:
                    del graph[pixel]
        tips = [path[0] for _, path in spurs if path[0] in graph]
