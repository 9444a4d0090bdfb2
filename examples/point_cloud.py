"""Split a generated street scan into objects: remove the ground, cluster, measure each object."""

import numpy as np

from dask_dbscan import DBSCAN, cluster_summary, plot_clusters

rng = np.random.default_rng(0)


def sample_surface(center, half_size, n_points, is_box):
    """Return points on an ellipsoid or a box."""
    directions = rng.normal(size=(n_points, 3))
    lengths = np.linalg.norm(directions, ord=np.inf if is_box else 2, axis=1, keepdims=True)
    return center + half_size * directions / lengths


parts = [rng.uniform((0, -9, 0), (60, 9, 0), (100_000, 3))]  # The ground.
parts.append(rng.uniform((0, -9, 0), (60, 9, 8), (1500, 3)))  # Outliers.
for x in (6, 14, 27, 41, 52):
    parts.append(sample_surface((x, rng.choice([-2, 2]), 0.9), (2.2, 0.9, 0.6), 6000, is_box=True))
for x in (5, 17, 29, 42, 54):
    y, radius = rng.choice([-6, 6]), rng.uniform(1.4, 2.4)
    parts.append(sample_surface((x, y, 1.6), (0.2, 0.2, 1.6), 800, is_box=True))
    parts.append(sample_surface((x, y, 3 + radius), radius, 9000, is_box=False))
scan = np.vstack(parts)
scan += rng.normal(0, 0.02, scan.shape)

# The ground touches everything, so it would join all objects into one.
points = scan[scan[:, 2] > 0.2]
labels = DBSCAN(eps=0.35, min_samples=8).fit_predict(points)

objects = cluster_summary(points, labels, columns=["x", "y", "z"])
objects["kind"] = np.where(objects["z_max"] > 3, "tree", "car")
print(objects[["kind", "size", "x_centre", "y_centre", "z_max"]].round(1))

oblique = points @ [[1, 0], [0.3, 0.85], [0, 1]]  # Seen from above one side of the street.
plot_clusters(oblique, labels, columns=["along (m)", "up and back (m)"]).savefig("point_cloud.png")
