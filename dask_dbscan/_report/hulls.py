"""Convex and concave hulls as shapely geometries, in the plane of two columns."""

from functools import partial

import numpy as np

from dask_dbscan._report.convex import find_hull_vertices
from dask_dbscan._report.dataset import Dataset
from dask_dbscan._report.statistics import ClusterTable, Selection, Statistic, reduce_clusters
from dask_dbscan._spatial.metrics import Spherical

_GRID_SIZE = 32  # cells per axis, over the bounding box of a concave hull
_CELL_COUNT = _GRID_SIZE**2
_EDGE_LENGTH_RATIO = 0.25
_MAX_POINTS_PER_CLUSTER = 24 * _CELL_COUNT  # an estimate of what the grid retains
MAX_POINTS_PER_PASS = 8_000_000
_POLAR_VERTEX_COUNT = 361


def make_convex_statistic(axes: tuple[int, int]) -> Statistic:
    return Statistic(lambda table: _keep_vertices(_select_plane(table, axes)), _keep_vertices)


def _select_plane(table: ClusterTable, axes: tuple[int, int]) -> ClusterTable:
    rows = table.columns["rows"]
    points = rows if rows.shape[1] == 2 and axes == (0, 1) else np.empty((len(rows), 2))
    if points is not rows:  # Column by column is many times faster than fancy indexing.
        points[:, 0], points[:, 1] = rows[:, axes[0]], rows[:, axes[1]]
    return table._replace(columns={"points": points})


def _keep_vertices(table: ClusterTable) -> ClusterTable:
    return table.take_rows(*find_hull_vertices(table.columns["points"], table.offsets))


def build_convex_hulls(vertices: ClusterTable) -> np.ndarray:
    """A Point, LineString or Polygon per cluster, by its number of vertices."""
    import shapely

    points, sizes = vertices.columns["points"], vertices.sizes
    hulls, first_rows = np.empty(len(sizes), object), vertices.offsets[:-1]
    hulls[sizes == 1] = shapely.points(points[first_rows[sizes == 1]])
    hulls[sizes == 2] = shapely.linestrings(points[first_rows[sizes == 2, None] + [0, 1]])
    if (is_polygon := sizes > 2).any():
        offsets = np.r_[0, sizes[is_polygon].cumsum()], np.arange(is_polygon.sum() + 1)
        rings = points[vertices.repeat_values(is_polygon)]  # They are closed automatically.
        hulls[is_polygon] = shapely.from_ragged_array(shapely.GeometryType.POLYGON, rings, offsets)
    return hulls


def compute_polar_hulls(dataset: Dataset, sphere: Spherical, labels: np.ndarray) -> list[object]:
    """Spherical convex hulls around a pole, as polygons from longitude -180 to 180."""
    unit = sphere.radians_per_unit

    def project_gnomonically(table: ClusterTable) -> ClusterTable:
        """Great circles become straight lines."""
        angles = _select_plane(table, (1 - sphere.latitude_axis, sphere.latitude_axis))
        longitudes, latitudes = angles.columns["points"].T * unit
        points = np.column_stack([np.cos(longitudes), np.sin(longitudes)])
        points /= np.tan(np.abs(latitudes))[:, None]
        columns = {"points": points, "angles": angles.columns["points"]}
        return _keep_vertices(table._replace(columns=columns))

    statistics = {"vertices": Statistic(project_gnomonically, _keep_vertices)}
    vertices = reduce_clusters(dataset, statistics, Selection(labels))["vertices"]
    rings = np.split(vertices.columns["angles"], vertices.offsets[1:-1])
    return [_build_polar_cap(ring[:, 0], ring[:, 1], unit) for ring in rings]


def _build_polar_cap(longitudes: np.ndarray, latitudes: np.ndarray, unit: float) -> object:
    """Sample the edges at every degree. A chord is on the equator's side of its great circle, so
    the polygon contains the hull.
    """
    import shapely

    half_turn, sign = np.pi / unit, np.sign(latitudes[0])
    longitudes = longitudes - np.round(longitudes / (2 * half_turn)) * 2 * half_turn
    order = np.lexsort((np.abs(latitudes), longitudes))
    longitudes, first_indices = np.unique(longitudes[order], return_index=True)
    latitudes = np.minimum(np.abs(latitudes[order][first_indices]), half_turn / 2)

    samples = np.setdiff1d(np.linspace(-half_turn, half_turn, _POLAR_VERTEX_COUNT), longitudes)
    after = longitudes.searchsorted(samples) % len(longitudes)
    west, east = (samples - longitudes[after - 1]) * unit, (longitudes[after] - samples) * unit
    slopes, span_sines = np.tan(latitudes * unit), np.sin(west + east)
    heights = slopes[after - 1] * np.sin(east) + slopes[after] * np.sin(west)
    # An edge that spans half a turn passes through the pole.
    sampled = np.where(span_sines > 0, np.arctan2(heights, span_sines) / unit, half_turn / 2)

    boundary = np.column_stack([np.r_[longitudes, samples], sign * np.r_[latitudes, sampled]])
    corners = np.array([[half_turn, sign * half_turn / 2], [-half_turn, sign * half_turn / 2]])
    ring = np.vstack([boundary[boundary[:, 0].argsort()], corners])
    return shapely.make_valid(shapely.Polygon(ring), method="structure")


def compute_concave_hulls(
    dataset: Dataset, selection: Selection, sizes: np.ndarray, convex_hulls: np.ndarray
) -> np.ndarray:
    """The concave hulls of the selected clusters, in passes of a bounded number of points."""
    import shapely

    hulls, bounds = np.empty(len(sizes), object), shapely.bounds(convex_hulls)
    passes = np.minimum(sizes, _MAX_POINTS_PER_CLUSTER).cumsum() // MAX_POINTS_PER_PASS
    for number in np.unique(passes):
        mask = passes == number
        grid = selection.labels[mask], bounds[mask]
        statistic = Statistic(
            partial(_start_cells, dataset.plane_axes or (0, 1), *grid),
            partial(_keep_cell_vertices, *grid),
            partial(_build_concave_hulls, *grid),
        )
        starts = None if selection.starts is None else selection.starts[mask]
        batch = Selection(grid[0], starts, selection.periods)
        results = reduce_clusters(dataset, {"hulls": statistic}, batch)
        hulls[mask] = shapely.from_wkb(results["hulls"].columns["wkb"])
    return hulls


def _find_cell_vertices(
    labels: np.ndarray, bounds: np.ndarray, table: ClusterTable
) -> ClusterTable:
    """The convex hull of each cluster's points in each cell of its grid."""
    low, high = np.hsplit(table.repeat_values(bounds[labels.searchsorted(table.labels)]), 2)
    cells = ((table.columns["points"] - low) / (high - low) * _GRID_SIZE).astype(np.int64)
    cells = cells.clip(0, _GRID_SIZE - 1)
    return _keep_vertices(table.subdivide(cells[:, 0] * _GRID_SIZE + cells[:, 1], _CELL_COUNT))


def _keep_cell_vertices(
    labels: np.ndarray, bounds: np.ndarray, table: ClusterTable
) -> ClusterTable:
    return table.join_bins(_find_cell_vertices(labels, bounds, table), _CELL_COUNT)


def _start_cells(
    axes: tuple[int, int], labels: np.ndarray, bounds: np.ndarray, table: ClusterTable
) -> ClusterTable:
    return _keep_cell_vertices(labels, bounds, _select_plane(table, axes))


def _build_concave_hulls(
    labels: np.ndarray, bounds: np.ndarray, table: ClusterTable
) -> ClusterTable:
    import shapely

    if not len(table.labels):
        return table.with_results(wkb=np.empty(0, object))
    indices = table.repeat_values(np.arange(len(table.labels)))
    paths = shapely.linestrings(table.columns["points"], indices=indices)
    hulls = shapely.concave_hull(paths, _EDGE_LENGTH_RATIO)

    # The hull covers the retained points. To cover the others, it must cover each cell's hull.
    cells = _find_cell_vertices(labels, bounds, table)
    cells = cells.filter_rows(cells.repeat_values(cells.sizes > 1))
    patches, owners = build_convex_hulls(cells), cells.labels // _CELL_COUNT
    shapely.prepare(hulls)
    is_uncovered = ~shapely.covers(hulls[owners], patches)
    if is_uncovered.any():
        patches, is_line = patches[is_uncovered], cells.sizes[is_uncovered] == 2
        widths = 1e-3 * shapely.length(patches[is_line])
        patches[is_line] = shapely.buffer(patches[is_line], widths, quad_segs=1)
        owners, indices = np.unique(owners[is_uncovered], return_inverse=True)
        patches = shapely.geometrycollections(patches, indices=indices)
        hulls[owners] = shapely.union_all(np.column_stack([hulls[owners], patches]), axis=1)

    # The triangulation of nearly collinear points can be incomplete.
    is_degenerate = ~shapely.is_valid(hulls) | (shapely.get_dimensions(hulls) < 2)
    is_degenerate |= ~shapely.equals_exact(shapely.envelope(hulls), shapely.envelope(paths))
    hulls[is_degenerate] = shapely.convex_hull(paths[is_degenerate])
    return table.with_results(wkb=shapely.to_wkb(hulls))


def wrap_hulls(hulls: np.ndarray, low: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Move `hulls` into the box from `low` to `low + periods`, and split them at its faces."""
    import shapely

    for axis in np.flatnonzero(periods < np.inf).tolist():
        step, start, stop = periods[axis] * np.eye(2)[axis], low[axis], low[axis] + periods[axis]
        first, last = shapely.bounds(hulls)[:, [axis, axis + 2]].T
        is_outside = (last <= start) & (first < start) | (first >= stop) & (last > stop)
        turns = np.floor((first / 2 + last / 2 - start) / periods[axis])[is_outside]
        hulls[is_outside] = _translate_geometries(hulls[is_outside], -turns[:, None] * step)
        if (is_crossing := ~is_outside & ((first < start) | (last > stop))).any():
            hulls[is_crossing] = _split_at_faces(hulls[is_crossing], axis, start, periods[axis])
    return hulls


def _split_at_faces(hulls: np.ndarray, axis: int, start: float, period: float) -> np.ndarray:
    """Split geometries that cross one face and are narrower than `period`."""
    import shapely

    bounds = shapely.bounds(hulls)
    margins = (bounds[:, 2:] - bounds[:, :2]).max(axis=1, keepdims=True)
    windows = np.hstack([bounds[:, :2] - margins, bounds[:, 2:] + margins]).repeat(2, axis=0)
    turns = np.ravel(np.floor((bounds[:, [axis]] - start) / period) + np.arange(2))
    windows[:, axis], windows[:, axis + 2] = start + turns * period, start + (turns + 1) * period
    halves = shapely.intersection(hulls.repeat(2), shapely.box(*windows.T))
    halves = _translate_geometries(halves, -turns[:, None] * period * np.eye(2)[axis])
    pieces, indices = shapely.get_parts(halves, return_index=True)
    # A polygon that touches a face also intersects the next window in a point or a line.
    dimensions = np.where(shapely.is_empty(halves), -1, shapely.get_dimensions(halves))
    is_kept = shapely.get_dimensions(pieces) == dimensions.reshape(-1, 2).max(axis=1)[indices // 2]
    collections = shapely.geometrycollections(pieces[is_kept], indices=indices[is_kept] // 2)
    return shapely.union_all(collections[:, None], axis=1)


def _translate_geometries(geometries: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    import shapely

    shifts = offsets.repeat(shapely.get_num_coordinates(geometries), axis=0)
    return repair_geometries(shapely.transform(geometries, lambda points: points + shifts))


def repair_geometries(geometries: np.ndarray) -> np.ndarray:
    """Repair, in place, any thin polygon that the rounding of a transformation has collapsed."""
    import shapely

    is_invalid = ~shapely.is_valid(geometries)
    geometries[is_invalid] = shapely.make_valid(geometries[is_invalid], method="structure")
    return geometries
