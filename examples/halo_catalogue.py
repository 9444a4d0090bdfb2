"""Make a friends-of-friends halo catalogue of the particles in a periodic box."""

import numpy as np
import pandas as pd

from dask_dbscan import DBSCAN, cluster_summary, plot_clusters

rng = np.random.default_rng(0)
boxsize = 100

# Generated halos in a uniform background. The two largest lie on an edge and a face of the box.
sizes = 12_000 // np.arange(1, 151)
centers = rng.uniform(0, boxsize, (len(sizes), 3))
centers[:2] = (99.5, 1, 50), (0.5, 55, 20)
halos = np.repeat(np.arange(len(sizes)), sizes)
offsets = rng.normal(size=(len(halos), 3)) * 0.09 * sizes[halos, None] ** (1 / 3)
positions = np.vstack([centers[halos] + offsets, rng.uniform(0, boxsize, (20_000, 3))])
particles = pd.DataFrame(positions % boxsize, columns=["x", "y", "z"])

linking_length = 0.2 * boxsize / len(particles) ** (1 / 3)
model = DBSCAN(linking_length, min_samples=1, boxsize=boxsize, min_cluster_size=20)
labels = model.fit_predict(particles)

particles["vx"] = rng.normal(0, np.r_[20 * sizes[halos] ** (1 / 3), np.full(20_000, 300)])
catalogue = cluster_summary(particles, labels, boxsize=boxsize, aggregate={"vx": "std"})
columns = ["size", "x_centre", "y_centre", "z_centre", "x_min", "x_max", "vx_std"]
print(catalogue.nlargest(5, "size")[columns].round(1))
plot_clusters(particles[["x", "y", "z"]], labels, boxsize=boxsize).savefig("halo_catalogue.png")
