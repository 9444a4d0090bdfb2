"""Finds the pairs of tiles whose bounding boxes are within a radius of each other."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dask_dbscan._spatial.geometry import Geometry
from dask_dbscan._tiling.tables import Table, TableRef, concatenate_refs

type TilePair = tuple[int, int]
type TileBoxes = Mapping[int, np.ndarray]

_BATCH_VALUES = 1 << 22


def find_tile_pairs(
    geometry: Geometry, reduced_radius: float, boxes: TileBoxes, other_boxes: TileBoxes
) -> list[TilePair]:
    """All (a, b) with `boxes[a]` within `reduced_radius` of `other_boxes[b]`.

    Adjacent tiles have adjacent numbers, so boxes merged two by two form a tree, and the time
    is proportional to the number of pairs found.
    """
    sides = [
        {tile: box for tile, box in side.items() if (box[0] <= box[1]).all()}
        for side in (boxes, other_boxes)
    ]
    if not all(sides):
        return []
    levels = [[np.array(list(side.values())) for side in sides]]
    while max(map(len, levels[-1])) > 1:
        levels.append(list(map(_merge_adjacent_boxes, levels[-1])))
    pairs: np.ndarray = np.zeros((1, 2), np.int64)
    batch_size = max(1, _BATCH_VALUES // levels[0][0][0].size)
    for first, second in reversed(levels):
        pairs = (2 * pairs[:, None] + [(0, 0), (0, 1), (1, 0), (1, 1)]).reshape(-1, 2)
        pairs = pairs[(pairs < (len(first), len(second))).all(axis=1)]
        distances = [
            geometry.get_box_distances(first[batch[:, 0]], second[batch[:, 1]])
            for batch in np.split(pairs, range(batch_size, len(pairs), batch_size))
        ]
        pairs = pairs[np.concatenate(distances) <= reduced_radius]
    first_tiles, second_tiles = map(list, sides)
    return [(first_tiles[a], second_tiles[b]) for a, b in pairs.tolist()]


def find_unordered_pairs(
    geometry: Geometry, reduced_radius: float, boxes: TileBoxes, other_boxes: TileBoxes
) -> set[TilePair]:
    """The pairs of `find_tile_pairs` that have two different tiles, the smaller first."""
    pairs = find_tile_pairs(geometry, reduced_radius, boxes, other_boxes)
    return {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}


def group_by_tile[Output, T: Table](
    outputs: Mapping[TilePair, Output],
    get_tables: Callable[[Output], Sequence[TableRef[T]]],
    initial: Mapping[int, TableRef[T]] | None = None,
) -> dict[int, TableRef[T]]:
    """Concatenate the tables that pair tasks made for their first and, if any, second tile."""
    tables = defaultdict(list, {tile: [table] for tile, table in (initial or {}).items()})
    for pair, output in outputs.items():
        for tile, table in zip(pair, get_tables(output), strict=False):
            tables[tile].append(table)
    return {tile: concatenate_refs(refs) for tile, refs in tables.items()}


def _merge_adjacent_boxes(boxes: np.ndarray) -> np.ndarray:
    starts = np.arange(0, len(boxes), 2)
    lows, highs = np.minimum.reduceat(boxes[:, 0], starts), np.maximum.reduceat(boxes[:, 1], starts)
    return np.stack([lows, highs], axis=1)
