"""DBSCAN's tasks on a pair of tiles. They read only the halos: the rows near a tile's boundary."""

from typing import NamedTuple

import numpy as np

from dask_dbscan._spatial.selection import may_use_brute_force
from dask_dbscan._tiling.merging import Links, make_links
from dask_dbscan._tiling.planning import TilingSpec
from dask_dbscan._tiling.tables import TableRef, concatenate_tables, take_rows, write_table
from dask_dbscan._utils.types import Rows

_NO_PAIRS = np.empty((2, 0), np.int64)


class HaloRows(NamedTuple):
    point: Rows
    tile_index: np.ndarray  # of the row within its tile
    weight: np.ndarray | None
    is_undecided: np.ndarray  # not known to be core from the halo alone


class Halo(NamedTuple):
    rows: TableRef[HaloRows]
    box: np.ndarray
    undecided_box: np.ndarray


class ClusteredHalo(NamedTuple):
    tile: int
    rows: TableRef[HaloRows]
    components: TableRef[np.ndarray]  # -1 unless the row is core
    box: np.ndarray


class NeighborWeights(NamedTuple):
    tile_index: np.ndarray
    weight: np.ndarray


class BorderCandidates(NamedTuple):
    """The components within eps of rows that are not core."""

    tile_index: np.ndarray
    component: np.ndarray


class CrossTileCounts(NamedTuple):
    weights: list[TableRef[NeighborWeights]]  # for each of the two tiles
    neighbor_pairs: TableRef[np.ndarray] | None  # (n, 2) indices into the two halos


class CrossTileLinks(NamedTuple):
    links: TableRef[Links]
    borders: list[TableRef[BorderCandidates]]  # for each of the two tiles


class _ComponentRows(NamedTuple):
    point: Rows
    tile_index: np.ndarray
    component: np.ndarray


class _Contacts(NamedTuple):
    """Rows of one tile, each with a component of the other tile that is within eps."""

    tile_index: np.ndarray
    component: np.ndarray
    neighbor_component: np.ndarray


def count_across_tiles(first: Halo, second: Halo, spec: TilingSpec) -> CrossTileCounts:
    """Sum the weight that each tile's rows have within eps in the other tile.

    Where neighbors are expensive to find and few, also store their pairs, so that
    `link_across_tiles` does not compute these distances again.
    """
    a, b = first.rows.read(), second.rows.read()
    indices = spec.find_near_box(a.point, second.box), spec.find_near_box(b.point, first.box)
    a, b = take_rows(a, indices[0]), take_rows(b, indices[1])
    pairs = None if all(map(len, indices)) else _NO_PAIRS
    if pairs is None and may_use_brute_force(spec.geometry, a.point.shape[1]):
        pairs = spec.build_index(b.point).find_pairs_in_radius(a.point, spec.reduced_radius)
    if pairs is None:
        weights = [_sum_neighbor_weights(spec, a, b), _sum_neighbor_weights(spec, b, a)]
    else:
        weights = [_sum_pair_weights(a, b, *pairs), _sum_pair_weights(b, a, *pairs[::-1])]
        pairs = np.column_stack([indices[0][pairs[0]], indices[1][pairs[1]]]).astype(np.int32)
    return CrossTileCounts(
        [write_table(take_rows(table, table.weight != 0)) for table in weights],
        None if pairs is None else write_table(pairs),
    )


def link_across_tiles(
    first: ClusteredHalo,
    second: ClusteredHalo,
    neighbor_pairs: TableRef[np.ndarray] | None,
    link_cores: bool,
    spec: TilingSpec,
) -> CrossTileLinks:
    """Find the links between two tiles' components, and their border rows' candidates."""
    if neighbor_pairs is None:
        a, b = _read_near_rows(spec, first, second.box), _read_near_rows(spec, second, first.box)
        contacts = [
            _find_contacts(spec, a if link_cores else take_rows(a, a.component < 0), b),
            _find_contacts(spec, take_rows(b, b.component < 0), a),
        ]
    else:
        contacts = _read_contacts(first, second, neighbor_pairs.read())
    links, borders = [], []
    for halo, other, table in zip((first, second), (second, first), contacts, strict=True):
        is_border, neighbors = table.component < 0, table.neighbor_component
        # A border row's tile needs the root of the other tile's component: link that to itself.
        ids = np.where(is_border, neighbors, table.component)
        links.append(make_links(halo.tile, ids, other.tile, neighbors))
        borders.append(take_rows(BorderCandidates(table.tile_index, neighbors), is_border))
    return CrossTileLinks(write_table(concatenate_tables(links)), list(map(write_table, borders)))


def _restrict_to_overlap[T: (HaloRows, _ComponentRows)](
    spec: TilingSpec, queries: T, references: T
) -> tuple[T, T]:
    """Only the rows of each table that are near the other's. `queries` is empty if either is."""
    get_box = spec.geometry.get_bounding_box
    references = take_rows(references, spec.find_near_box(references.point, get_box(queries.point)))
    queries = take_rows(queries, spec.find_near_box(queries.point, get_box(references.point)))
    return queries, references


def _sum_neighbor_weights(
    spec: TilingSpec, rows: HaloRows, references: HaloRows
) -> NeighborWeights:
    queries, references = _restrict_to_overlap(spec, take_rows(rows, rows.is_undecided), references)
    weights = np.empty(0)
    if len(queries.tile_index):
        weights = spec.build_index(references.point).sum_weights_in_radius(
            queries.point, spec.reduced_radius, references.weight, spec.query.weight_threshold
        )
    return NeighborWeights(queries.tile_index, weights)


def _sum_pair_weights(
    rows: HaloRows, references: HaloRows, row_indices: np.ndarray, reference_indices: np.ndarray
) -> NeighborWeights:
    weights = None if references.weight is None else references.weight[reference_indices]
    totals = np.bincount(row_indices, weights, len(rows.tile_index))
    return NeighborWeights(rows.tile_index, totals.astype(np.float64))


def _read_near_rows(spec: TilingSpec, halo: ClusteredHalo, box: np.ndarray) -> _ComponentRows:
    points, tile_indices = halo.rows.select(lambda rows: (rows.point, rows.tile_index)).read()
    rows = _ComponentRows(points, tile_indices, halo.components.read())
    return take_rows(rows, spec.find_near_box(points, box))


def _find_contacts(spec: TilingSpec, queries: _ComponentRows, others: _ComponentRows) -> _Contacts:
    queries, cores = _restrict_to_overlap(spec, queries, take_rows(others, others.component >= 0))
    ids, components = np.unique(cores.component, return_inverse=True)
    indices, neighbors = _NO_PAIRS
    if len(queries.tile_index):
        indices, neighbors = spec.build_index(cores.point).find_components_in_radius(
            queries.point, spec.reduced_radius, components
        )
    return _Contacts(queries.tile_index[indices], queries.component[indices], ids[neighbors])


def _read_contacts(
    first: ClusteredHalo, second: ClusteredHalo, neighbor_pairs: np.ndarray
) -> list[_Contacts]:
    halos, contacts = (first, second), []
    components = [
        halo.components.read()[neighbor_pairs[:, side]] for side, halo in enumerate(halos)
    ]
    for side, halo in enumerate(halos):
        indices = halo.rows.select(lambda rows: rows.tile_index).read()[neighbor_pairs[:, side]]
        table = _Contacts(indices, components[side], components[1 - side])
        contacts.append(take_rows(table, table.neighbor_component >= 0))
    return contacts
