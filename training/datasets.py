"""Seeded, labeled synthetic data sets. Label 0 is noise."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from scipy.spatial import cKDTree

Clusters = list[np.ndarray]


def draw_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _draw_rotation(rng: Generator, ndim: int) -> np.ndarray:
    return np.linalg.qr(rng.normal(size=(ndim, ndim)))[0]


def _draw_directions(rng: Generator, n_rows: int, ndim: int) -> np.ndarray:
    points = rng.normal(size=(n_rows, ndim))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _draw_sizes(rng: Generator, n_rows: int, count: int) -> np.ndarray:
    fractions = rng.lognormal(0, rng.choice([0, 0.3, 0.8]), count)
    return np.maximum(12, n_rows * fractions / fractions.sum()).astype(int)


def _draw_blob(rng: Generator, n_rows: int, ndim: int, profile: str) -> np.ndarray:
    """A blob with a radius of about 2, and a soft or sharp boundary."""
    if profile == "ball":
        return 2 * _draw_directions(rng, n_rows, ndim) * rng.random((n_rows, 1)) ** (1 / ndim)
    if profile == "box":
        return rng.uniform(-1.8, 1.8, (n_rows, ndim))
    if profile == "student":
        return 0.8 * rng.normal(size=(n_rows, ndim)) / np.sqrt(rng.chisquare(5, (n_rows, 1)) / 5)
    return rng.normal(size=(n_rows, ndim))


def _draw_ellipsoids(
    rng: Generator, n_rows: int, centers: np.ndarray, radii: np.ndarray, profile: str, sigma: float
) -> Clusters:
    """Randomly rotated blobs, whose axes are scaled by log-normal factors with `sigma`."""
    clusters, (count, ndim) = [], centers.shape
    for center, radius, size in zip(centers, radii, _draw_sizes(rng, n_rows, count), strict=True):
        rotation, blob = _draw_rotation(rng, ndim), _draw_blob(rng, size, ndim, profile)
        clusters.append(center + radius * blob * rng.lognormal(0, sigma, ndim) @ rotation)
    return clusters


def make_blobs(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Up to 60 blobs, from overlapping to well separated, of equal or unequal density."""
    count = int(draw_log_uniform(rng, 2, max(3, min(60 if ndim > 1 else 10, n_rows / 35))))
    profile = rng.choice(["normal", "normal", "normal", "ball", "box", "student"])
    radii = rng.lognormal(0, rng.choice([0, 0.15, 0.4, 0.7]), count)
    anisotropy, jitter = rng.choice([0, 0.15, 0.45]), rng.choice([0.1, 0.4, 1.0])
    gap = draw_log_uniform(rng, *((2.0, 3.2) if profile in ("ball", "box") else (1.6, 3.6)))
    gap *= max(1, (ndim / 3) ** 0.35)
    centers = np.zeros((count, ndim))
    index = 1
    while index < count:
        neighbor = rng.integers(index)
        step = gap * (radii[neighbor] + radii[index]) * (1 + jitter * rng.random())
        centers[index] = centers[neighbor] + step * _draw_directions(rng, 1, ndim)[0]
        distances = np.linalg.norm(centers[:index] - centers[index], axis=1)
        index += bool((distances >= gap * (radii[:index] + radii[index])).all())
    return _draw_ellipsoids(rng, n_rows, centers, radii, profile, anisotropy)


def make_packed_blobs(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Similar blobs on a jittered lattice."""
    count = int(draw_log_uniform(rng, 4, max(5, min(150, n_rows / 50))))
    ndim, profile = min(ndim, 4), str(rng.choice(["normal", "normal", "normal", "student", "ball"]))
    side = int(np.ceil((count * rng.uniform(1, 1.6)) ** (1 / ndim)))
    cells = np.transpose(np.unravel_index(rng.choice(side**ndim, count, False), [side] * ndim))
    offsets = rng.uniform(-1, 1, (count, ndim)) * rng.uniform(0, 0.2)
    centers = (cells + offsets) @ _draw_rotation(rng, ndim)
    radii = np.full(count, 1 / draw_log_uniform(rng, 3.6, 8))
    return _draw_ellipsoids(rng, n_rows, centers, radii, profile, rng.choice([0, 0.1, 0.25]))


def make_manifolds(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Low-dimensional curved manifolds, embedded in at least four columns."""
    ndim, count = max(ndim, 4), int(draw_log_uniform(rng, 2, max(3, min(25, n_rows / 50))))
    separation, curvature = draw_log_uniform(rng, 0.8, 3), draw_log_uniform(rng, 0.3, 1.5)
    noise_scale, column_scales = draw_log_uniform(rng, 0.05, 0.6), rng.lognormal(0, 0.4, ndim)
    clusters = []
    for size in _draw_sizes(rng, n_rows, count):
        dimension = int(rng.integers(1, min(ndim, 7)))
        latent = _draw_blob(rng, size, dimension, str(rng.choice(["normal", "student"])))
        frequencies = rng.normal(0, curvature / dimension**0.5, (dimension, 12))
        waves = np.sin(latent @ frequencies + rng.uniform(0, 7, 12))
        patch = waves @ rng.normal(0, 0.4, (12, ndim)) + noise_scale * rng.normal(size=(size, ndim))
        center = separation * rng.normal(size=ndim)
        clusters.append((center + patch * rng.lognormal(0, 0.25)) * column_scales)
    return clusters


def _draw_curve_parameters(rng: Generator, n_rows: int) -> np.ndarray:
    """Curve parameters in [0, 1): uniform or stratified."""
    is_uniform, values = rng.random() < 0.7, rng.random(n_rows)
    return values if is_uniform else (np.arange(n_rows) + values) / n_rows


def _draw_shape(rng: Generator, n_rows: int) -> np.ndarray:
    t = _draw_curve_parameters(rng, n_rows)
    kind = rng.choice(["arc", "wave", "bar", "patch", "blob"])
    if kind == "arc":
        angle = t * min(rng.uniform(1.5, 8), 2 * np.pi)
        curve = np.column_stack([np.cos(angle), np.sin(angle)])
    elif kind == "wave":
        curve = np.column_stack([3 * t, rng.uniform(0.1, 0.6) * np.sin(t * rng.uniform(3, 14))])
    elif kind == "bar":
        curve = np.column_stack([3 * t, 0 * t])
    else:
        profile = "normal" if kind == "blob" else str(rng.choice(["ball", "box"]))
        return _draw_blob(rng, n_rows, 2, profile) * rng.uniform(0.12, 0.5, 2)
    noise = _draw_blob(rng, n_rows, 2, str(rng.choice(["normal", "ball"])))
    return curve + noise * draw_log_uniform(rng, 0.02, 0.15)


def make_shapes(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Arcs, waves, bars and patches, each translated until it is separated from the others."""
    clusters: Clusters = []
    count = int(draw_log_uniform(rng, 2, max(3, min(10, n_rows / 70))))
    for size in _draw_sizes(rng, n_rows, count):
        cluster = _draw_shape(rng, size) @ _draw_rotation(rng, 2) * rng.lognormal(0, 0.35)
        cluster -= cluster.mean(axis=0)
        if clusters:
            tree, direction = cKDTree(np.vstack(clusters)), _draw_directions(rng, 1, 2)
            spacing = np.median(cKDTree(cluster).query(cluster, 5)[0][:, -1])
            min_distance = max(spacing, 0.04) * draw_log_uniform(rng, 0.8, 4)
            while tree.query(cluster, distance_upper_bound=min_distance)[0].min() < min_distance:
                cluster = cluster + direction * max(min_distance / 2, 0.06)
        clusters.append(cluster)
    return clusters


def make_shells(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Concentric circles or spheres, often around a blob."""
    ndim = min(ndim, 3)
    noise_scale, has_core = draw_log_uniform(rng, 0.02, 0.17), rng.random() < 0.6
    clusters = [
        (level + 1) * _draw_directions(rng, size, ndim)
        + noise_scale * rng.normal(size=(size, ndim))
        for level, size in enumerate(_draw_sizes(rng, n_rows, int(rng.integers(2, 4))))
    ]
    if has_core:
        clusters[0] = _draw_blob(rng, len(clusters[0]), ndim, "normal") * rng.uniform(0.1, 0.5)
    return clusters


def make_curves(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Spiral arms, parallel waves or interleaved half circles."""
    kind, turns = rng.choice(["arms", "waves", "moons"]), rng.uniform(2, 9)
    count = 2 if kind == "moons" else int(rng.integers(2, 5))
    noise_scale, height = draw_log_uniform(rng, 0.02, 0.17), rng.uniform(0, 1.2)
    clusters = []
    for index, size in enumerate(_draw_sizes(rng, n_rows, count)):
        t = _draw_curve_parameters(rng, size)
        if kind == "arms":
            angle = turns * t + 2 * np.pi * index / count
            radius = (1.5 + turns * t) * count / (2 * np.pi)
            curve = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
        elif kind == "waves":
            curve = np.column_stack([turns * t, 1.3 * index + height * np.sin(turns * t)])
        else:
            side = 1 - 2 * index
            curve = 1.5 * np.column_stack(
                [index + np.cos(np.pi * t), index / 2 + side * np.sin(np.pi * t)]
            )
        clusters.append(curve + noise_scale * rng.normal(size=(size, 2)))
    return clusters


def make_power_law(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """Many clusters at uniform positions, with sizes that follow a power law."""
    count = max(3, int(n_rows / draw_log_uniform(rng, 40, 400)))
    fractions = np.arange(1, count + 1) ** -rng.uniform(0, 1)
    side = count ** (1 / ndim) * draw_log_uniform(rng, 12, 40)
    profile = str(rng.choice(["normal", "student"]))
    return [
        rng.uniform(0, side, ndim) + _draw_blob(rng, size, ndim, profile) * rng.lognormal(0, 0.5)
        for size in np.maximum(6, n_rows * fractions / fractions.sum()).astype(int)
    ]


def make_unimodal(rng: Generator, n_rows: int, ndim: int) -> Clusters:
    """One blob or one uniform distribution, without cluster structure."""
    profile = str(rng.choice(["normal", "ball", "box", "box", "student"]))
    return [_draw_blob(rng, n_rows, ndim, profile) * rng.lognormal(0, 0.3, ndim)]


GENERATORS: dict[Callable[[Generator, int, int], Clusters], float] = {
    make_blobs: 0.32,
    make_packed_blobs: 0.09,
    make_manifolds: 0.08,
    make_shapes: 0.2,
    make_shells: 0.07,
    make_curves: 0.1,
    make_power_law: 0.07,
    make_unimodal: 0.07,
}


def _add_noise(rng: Generator, clusters: Clusters) -> tuple[np.ndarray, np.ndarray]:
    X = np.vstack(clusters)
    y = np.repeat(np.arange(1, len(clusters) + 1), [len(cluster) for cluster in clusters])
    if len(clusters) == 1 or rng.random() < 0.6:
        return X, y
    margin = np.ptp(X, axis=0) * rng.uniform(0, 0.2)
    n_noise = int(len(X) * draw_log_uniform(rng, 0.01, 0.35))
    noise = rng.uniform(X.min(axis=0) - margin, X.max(axis=0) + margin, (n_noise, X.shape[1]))
    return np.vstack([X, noise]), np.r_[y, np.zeros(n_noise, int)]


def _measure_spacing(X: np.ndarray) -> float:
    """The median nearest-neighbor distance."""
    return float(np.median(cKDTree(X).query(X[:: 1 + len(X) // 300], 2)[0][:, 1]))


def _quantize_rows(X: np.ndarray, step: float) -> np.ndarray:
    return np.round(X / step) * step


def _add_anomalies(rng: Generator, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Randomly add far outliers, or duplicates of one row. Neither adds a class."""
    if rng.random() < 0.15 + 0.2 * (y.min() == y.max()):
        count, ndim = int(draw_log_uniform(rng, 1, 8)), X.shape[1]
        scale = np.ptp(X, axis=0).max() * draw_log_uniform(rng, 1, 1e4)
        radii = scale * rng.uniform(1, 3, (count, 1))
        X = np.vstack([X, X[0] + radii * _draw_directions(rng, count, ndim)])
        y = np.r_[y, np.full(count, int(y.min() == y.max()))]
    if rng.random() < 0.03:
        duplicates = np.full(int(len(X) * draw_log_uniform(rng, 0.01, 0.3)), rng.integers(len(X)))
        X, y = np.vstack([X, X[duplicates]]), np.r_[y, y[duplicates]]
    return X, y


def generate_dataset(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Data set number `seed`: 1 to 64 columns, and 150 to a million rows, mostly few."""
    rng = np.random.default_rng([20, seed])
    kind = list(GENERATORS)[rng.choice(len(GENERATORS), p=list(GENERATORS.values()))]
    n_rows = int(draw_log_uniform(rng, 150, 4000))
    ndim = int(rng.choice([2, 3, int(draw_log_uniform(rng, 4, 65))], p=[0.58, 0.14, 0.28]))
    n_unique = 0  # the approximate number of unique rows after coarse rounding
    if seed % 100 == 99:
        kinds = [make_power_law, make_blobs, make_power_law, make_unimodal, make_packed_blobs]
        kind = kinds[seed // 100 % 5]
        n_rows, ndim = int(draw_log_uniform(rng, 10_000, 1_000_000)), min(ndim, 3)
    elif seed % 50 == 24:
        kind = [make_packed_blobs, make_shapes, make_packed_blobs, make_blobs][seed // 50 % 4]
        n_rows = int(draw_log_uniform(rng, 4e3, 2e4))
    elif seed % 20 == 7:
        kind, ndim = [make_blobs, make_unimodal][seed // 20 % 2], 1
    elif seed % 8 == 5 and ndim <= 3 and kind is not make_power_law:
        n_rows = int(draw_log_uniform(rng, 3e3, 3e4))
        n_unique = int(draw_log_uniform(rng, 150, 2000))
    X, y = _add_noise(rng, kind(rng, n_rows, ndim))
    if X.shape[1] < ndim:
        X = np.hstack([X, rng.normal(0, 0.05 / np.sqrt(ndim), (len(X), ndim - X.shape[1]))])
    if n_unique:
        X = _quantize_rows(X, 2 * _measure_spacing(rng.permutation(X)[:n_unique]))
    elif ndim <= 3 and rng.random() < 0.12:
        X = _quantize_rows(X, _measure_spacing(X) * rng.uniform(0.5, 2.5))
    X, y = _add_anomalies(rng, X, y)
    order = rng.permutation(len(X))
    return X[order], y[order]


def generate_drifting_stream(
    seed: int, n_blocks: int, n_rows: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Blocks of twelve clusters in noise, whose centers and scales follow random walks."""
    rng = np.random.default_rng([21, seed])
    centers = 5.5 * np.array([(i % 4, i // 4) for i in range(12)], float)
    scales = np.ones(12)
    stream = []
    for _ in range(n_blocks):
        centers += rng.normal(0, 0.2, centers.shape)
        scales *= rng.lognormal(0, 0.05, 12)
        y = rng.integers(13, size=n_rows)
        X = centers[y - 1] + scales[y - 1, None] * rng.normal(size=(n_rows, 2))
        X[y == 0] = rng.uniform(X.min(axis=0) - 3, X.max(axis=0) + 3, ((y == 0).sum(), 2))
        stream.append((X, y))
    return stream
