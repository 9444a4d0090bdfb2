"""Find where and when each user stayed, from the GPS tracks of all users in one fit."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dask_dbscan import DBSCAN, cluster_summary, plot_clusters

rng = np.random.default_rng(3)

# One generated day, in meters from a city center. Everyone has lunch at the same cafe.
minutes = np.arange(6 * 60, 22 * 60, 0.5)
homes = {"ana": (-950, 650), "ben": (-1000, -100), "chen": (950, 700), "dara": (250, -650)}
offices = {"ana": (-400, 200), "ben": (-400, 200), "chen": (420, 260), "dara": (700, -200)}
tracks = []
for user, home in homes.items():
    office, cafe = offices[user], (0, 0)
    stops = np.repeat([home, office, cafe, office, home], 2, axis=0)  # arrival and departure
    departures = 60 * np.array([8, 12, 13.2, 17.5]) + rng.uniform(-20, 20, 4)
    schedule = np.r_[minutes[0], np.ravel([departures, departures + 15], "F"), minutes[-1]]
    east, north = (
        np.interp(minutes, schedule, a) + rng.normal(0, 8, len(minutes)) for a in stops.T
    )
    track = {"lat": 38.74 + north / 111_195, "lon": -9.15 + east / 86_730, "user": user}
    tracks.append(
        pd.DataFrame(track).assign(t=pd.Timestamp("2026-05-04") + pd.to_timedelta(minutes, "min"))
    )
fixes = pd.concat(tracks, ignore_index=True)

# Groups separate the users at the cafe, and times separate the morning from the evening at home.
model = DBSCAN(eps=30, min_samples=15, metric="great_circle", time_eps="5min")
labels = model.fit_predict(fixes[["lat", "lon"]], groups=fixes["user"], times=fixes["t"])

aggregate = {"user": "first", "t": ["min", "max"]}
stays = cluster_summary(fixes, labels, metric="great_circle", aggregate=aggregate)
print(stays[["user_first", "t_min", "t_max", "lat_centre", "lon_centre"]].head(5).to_string())

figure = Figure(figsize=(11, 4.4), dpi=110, layout="constrained")
map_ax, time_ax = figure.subplots(1, 2, width_ratios=[1.1, 1])
plot_clusters(fixes[["lat", "lon"]], labels, metric="great_circle", ax=map_ax)
map_ax.locator_params(nbins=5)
start, end = (stays[name].dt.hour + stays[name].dt.minute / 60 for name in ("t_min", "t_max"))
bars = time_ax.barh(stays["user_first"], end - start, left=start, height=0.5, color="#6aa9e9")
time_ax.bar_label(bars, stays.index, label_type="center", fontsize="small")
time_ax.set(xlabel="hour", title="stays, by cluster")
figure.savefig("stay_points.png")
