"""Find where taxis stop, from GPS fixes in a Dask DataFrame, with eps in meters."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from dask_dbscan import DBSCAN, cluster_summary, plot_clusters

rng = np.random.default_rng(1)

# Generated fixes, in meters from a city center: a street grid with taxi stands at junctions.
positions = rng.uniform(-2500, 2500, 30_000)
street_offsets = 500 * rng.integers(-4, 5, len(positions)) + rng.normal(0, 8, len(positions))
driving = np.where(
    rng.random((len(positions), 1)) < 0.5,
    np.c_[positions, street_offsets],
    np.c_[street_offsets, positions],
)
taxi_stands = 500 * (np.column_stack(divmod(rng.choice(81, 9, replace=False), 9)) - 4)
waiting = [
    rng.normal(stand, rng.uniform(25, 60), (rng.integers(800, 4000), 2)) for stand in taxi_stands
]
north, east = rng.permutation(np.vstack([driving, *waiting])).T
table = pd.DataFrame({"latitude": 38.74 + north / 111_195, "longitude": -9.15 + east / 86_730})
fixes = dd.from_pandas(table, npartitions=4)  # For real data: dd.read_parquet("fixes/")

# A hot spot has at least 150 fixes within 40 m.
labels = DBSCAN(eps=40, min_samples=150, metric="great_circle").fit_predict(fixes)

hot_spots = cluster_summary(fixes, labels, metric="great_circle")
print(hot_spots.nlargest(5, "size")[["size", "latitude_centre", "longitude_centre"]])
plot_clusters(fixes, labels, metric="great_circle").savefig("gps_hot_spots.png")
