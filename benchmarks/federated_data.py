"""Client splits and generated shapes for the federated benchmarks and tests."""

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.spatial import KDTree


def split_by_client(X, y, n_clients, is_skewed, rng):
    """Assign rows to clients uniformly, or each class with Dirichlet(0.3) probabilities."""
    clients = rng.integers(n_clients, size=len(X))
    if is_skewed:
        for label in np.unique(y):
            rows = np.flatnonzero(y == label)
            clients[rows] = rng.choice(n_clients, len(rows), p=rng.dirichlet([0.3] * n_clients))
    return [X[clients == client] for client in range(n_clients)]


def make_strokes(row_count, n_features, rng, stroke_count=5):
    """Random curved strokes of unequal length and thickness, which do not touch."""
    curves, parameters = [], np.linspace(0, 3, 400)
    while len(curves) < stroke_count:
        knots = rng.uniform(0.1, 0.9, n_features) + np.cumsum(
            rng.normal(0, 0.17, (4, n_features)), axis=0
        )
        curve = CubicSpline(range(4), knots)(parameters)
        is_inside = curve.min() > 0 and curve.max() < 1
        if is_inside and all(KDTree(other).query(curve)[0].min() > 0.12 for other in curves):
            curves.append(curve)
        elif rng.random() < 0.002:  # restart, since no further stroke may fit
            curves.clear()
    lengths = np.linalg.norm(np.gradient(curves, axis=1), axis=2).ravel()
    indices = rng.choice(len(lengths), row_count, p=lengths / lengths.sum())
    y = indices // len(parameters)
    thickness = rng.uniform(0.012, 0.022, stroke_count)
    offsets = rng.normal(size=(row_count, n_features)) * thickness[y, None]
    return np.concatenate(curves)[indices] + offsets, y


def make_helices(row_count, rng):
    """A double helix."""
    y, angle = rng.integers(2, size=row_count), rng.uniform(0, 3 * np.pi, row_count)
    X = np.column_stack([np.cos(angle + np.pi * y), np.sin(angle + np.pi * y), angle / 2])
    return X + rng.normal(0, 0.1, (row_count, 3)), y


def make_frames(row_count, n_features, rng):
    """Nested squares or cubes, rotated randomly, with equal density on each."""
    radii = np.array([0.3, 0.65, 1.0] if n_features == 2 else [0.45, 1.0])
    areas = radii ** (n_features - 1)
    y = rng.choice(len(radii), row_count, p=areas / areas.sum())
    X = rng.uniform(-1, 1, (row_count, n_features))
    signs = rng.choice([-1, 1], row_count)
    X[np.arange(row_count), rng.integers(n_features, size=row_count)] = signs
    rotation = np.linalg.qr(rng.normal(size=(n_features, n_features)))[0]
    return (X * radii[y, None] + rng.normal(0, 0.03, (row_count, n_features))) @ rotation, y


SHAPES = {
    "strokes, 2-D": lambda row_count, rng: make_strokes(row_count, 2, rng),
    "squares, 2-D": lambda row_count, rng: make_frames(row_count, 2, rng),
    "strokes, 3-D": lambda row_count, rng: make_strokes(row_count, 3, rng),
    "helices, 3-D": make_helices,
    "cubes, 3-D": lambda row_count, rng: make_frames(row_count, 3, rng),
}


def add_background(X, y, fraction, rng):
    """Replace a fraction of the rows by uniform noise, labelled -1."""
    is_noise = rng.random(len(X)) < fraction
    X = np.where(is_noise[:, None], rng.uniform(X.min(axis=0), X.max(axis=0), X.shape), X)
    return X, np.where(is_noise, -1, y)
