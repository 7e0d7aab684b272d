"""A map's neighbours: read, checked, and made into a scaled intrinsic autoregression."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import splu

from pyrocount.design import Frame, is_frame
from pyrocount.design.checks import listing
from pyrocount.design.frames import Level, as_level

MAX_AREAS = 20_000


def read_graph(name: str, graph: Any, levels: list[Level]) -> tuple[list[Level], list[list[int]]]:
    """The data's ``levels`` and then the graph's other areas; and each pair of neighbours once."""
    what = f"graphs[{name!r}]"
    is_mapping = isinstance(graph, Mapping | pd.Series)
    listed, pairs = (_from_mapping if is_mapping else _from_frame)(what, graph)
    known = set(listed)
    if lacking := [level for level in levels if level not in known]:
        raise ValueError(
            f"{what} lacks {listing(lacking, len(lacking))}, of column {name!r}; it has "
            f"{listing(listed, len(listed))}. Add every area. An island has an empty list, or in a "
            "frame is paired with itself."
        )
    if lacking := list(dict.fromkeys(b for _, b in pairs if b not in known)):
        raise ValueError(
            f"{what} lacks {listing(lacking, len(lacking))}, which it names as neighbours. Give "
            "each its own entry, spelled alike, or remove it."
        )
    both = set(pairs)
    one_way = [(a, b) for a, b in pairs if (b, a) not in both]
    if one_way and (is_mapping or len(one_way) < len(pairs)):
        a, b = one_way[0]
        raise ValueError(
            f"{what} is not symmetric: {a!r} has the neighbour {b!r}, but {b!r} lacks {a!r}. "
            "List each pair both ways" + ("." if is_mapping else ", or each only once.")
        )
    if not pairs:
        raise ValueError(f"In {what} no area has a neighbour. Use (1|{name}) in place of bym2.")
    if len(areas := list(dict.fromkeys([*levels, *listed]))) > MAX_AREAS:
        raise ValueError(f"{what} has {len(areas):,} areas; the limit is {MAX_AREAS:,}.")
    position = {area: at for at, area in enumerate(areas)}
    edges = np.sort([[position[a], position[b]] for a, b in pairs], axis=1)
    return areas, np.unique(edges, axis=0).T.tolist()


def _from_mapping(what: str, graph: Any) -> tuple[list[Level], list[tuple[Level, Level]]]:
    areas, pairs = [], []
    for key, neighbours in graph.items():
        if isinstance(neighbours, str) or not isinstance(neighbours, Iterable):
            raise TypeError(f"{what}[{key!r}] must be a list of neighbours, not {neighbours!r}.")
        areas.append(area := as_level(key))
        pairs += [(area, other) for other in map(as_level, neighbours) if other != area]
    return areas, pairs


def _from_frame(what: str, graph: Any) -> tuple[list[Level], list[tuple[Level, Level]]]:
    if not is_frame(graph) or len((frame := Frame(graph)).names) != 2:
        held = f"the columns {Frame(graph).names}" if is_frame(graph) else type(graph).__name__
        raise TypeError(
            f"{what} must map each area to its neighbours, or be a frame of pairs with two "
            f"columns, not {held}."
        )
    ends = [[coded.levels[at] for at in coded.codes] for coded in map(frame.coded, frame.names)]
    pairs = [(a, b) for a, b in zip(*ends, strict=True) if a != b]
    return list(dict.fromkeys(ends[0] + ends[1])), pairs


class Graph:
    """Areas, of which some are neighbours.

    Attributes:
        parts: Each area's connected component. An island is one.
    """

    def __init__(self, size: int, edges: list[list[int]]) -> None:
        half = sparse.csr_array((np.ones(len(edges[0])), tuple(edges)), shape=(size, size))
        self.adjacency = half + half.T
        self.parts = csgraph.connected_components(half, directed=False)[1]
        self._laplacian = sparse.diags_array(self.adjacency.sum(1)) - self.adjacency
        self._roots = np.unique(self.parts, return_index=True)[1]
        self._sizes = np.bincount(self.parts)[self.parts]
        anchors = sparse.diags_array(np.isin(np.arange(size), self._roots) * 1.0)
        self._anchored = symmetric_lu(self._laplacian + anchors)

    def scaling(self) -> np.ndarray:
        """For each component, the geometric mean of its variances given that they sum to zero."""
        variances = _inverse_diagonal(self._anchored)
        with_mean = self._anchored.solve(1 / self._sizes)  # the covariance with a component's mean
        variances += np.bincount(self.parts, with_mean / self._sizes)[self.parts] - 2 * with_mean
        variances[self._sizes == 1] = 1
        return np.exp(np.bincount(self.parts, np.log(variances) / self._sizes))

    def structure(self, scaling: np.ndarray) -> sparse.csr_array:
        """The precision of the scaled field, in which an island is standard normal."""
        islands = sparse.diags_array((self._sizes == 1) * 1.0)
        return sparse.csr_array(sparse.diags_array(scaling[self.parts]) @ self._laplacian + islands)

    def basis(self) -> sparse.csr_array:
        """Of the vectors that sum to zero in each component but the islands.

        Each edge of a spanning tree moves an amount from one end to the other. That is exact, and
        keeps the precision sparse, which a penalty on the sum would not. The tree avoids the areas
        that a factorisation eliminates last, so that it adds little fill.
        """
        edges, rank = self.adjacency.tocoo(), self._anchored.perm_c + 1.0
        edges.data = np.maximum(rank[edges.row], rank[edges.col])
        tree = csgraph.minimum_spanning_tree(edges)
        parents = csgraph.dijkstra(
            tree, directed=False, indices=self._roots, return_predecessors=True, min_only=True
        )[1]
        size, children = len(parents), np.flatnonzero(parents >= 0)
        up = sparse.csr_array((np.ones(len(children)), (parents[children], children)), (size, size))
        return sparse.csr_array(sparse.eye_array(size) - up)[:, (parents >= 0) | (self._sizes == 1)]


def symmetric_lu(matrix: sparse.sparray) -> Any:
    """Of a positive definite matrix. Without pivoting, U is D·Lᵀ."""
    return splu(
        sparse.csc_array(matrix),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )


def _inverse_diagonal(lu: Any) -> np.ndarray:
    """By Takahashi's recursion down the elimination tree.

    Each column of L needs the inverse only among its own rows, which lie among its parent's.
    """
    lower, pivots = sparse.tril(lu.L, -1, format="csc"), lu.U.diagonal()
    lower.eliminate_zeros()
    lower.sort_indices()
    rows, values = (np.split(x, lower.indptr[1:-1]) for x in (lower.indices, lower.data))
    children = defaultdict(list)
    for j, own in enumerate(rows):
        children[own[0] if len(own) else None].append(j)
    diagonal = np.empty(len(pivots))
    stack = [(j, np.empty((0, 0))) for j in children[None]]
    while stack:
        j, inner = stack.pop()
        whole, places = np.empty((len(inner) + 1,) * 2), np.append(j, rows[j])
        whole[1:, 1:] = inner
        whole[0, 1:] = whole[1:, 0] = -(inner * values[j]).sum(1)
        whole[0, 0] = diagonal[j] = 1 / pivots[j] - values[j] @ whole[0, 1:]
        for child in children[j]:
            at = places.searchsorted(rows[child])
            stack.append((child, whole[np.ix_(at, at)]))
    return diagonal[lu.perm_c]
