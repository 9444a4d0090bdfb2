"""Periodic boxes, groups, times and scales, against the plain fit of the same rows and their peers.

    python -m benchmarks.neighborhoods [--only overhead peers tracks] [--seed 0] [--scale 1]

"tracks" clusters generated fixes by user and time on two workers of 1.5 GB.
"""

import argparse
import os
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
from scipy.spatial import KDTree

from benchmarks.harness import get_peak_memory, measure_time, print_table, start_workers
from benchmarks.workloads import WORKLOADS, Job
from dask_dbscan import DBSCAN

START = np.datetime64("2026-01-01", "us")
STAY_STEPS, EPISODE_STEPS = 30, 40  # minutes at one location, and until the next stay


def make_tracks(steps, n_users, seed=0):
    """Return one fix per user and minute in `steps`: stays near a home, and trips between them."""
    homes = np.random.default_rng(seed).laplace(0, 8000, (n_users, 2))

    def get_stay_location(episode):
        return homes + np.random.default_rng([seed, 1, episode]).normal(0, 2000, homes.shape)

    frames = []
    for step in steps:
        rng, (episode, minute) = np.random.default_rng([seed, 2, step]), divmod(step, EPISODE_STEPS)
        progress = max(0, minute + 1 - STAY_STEPS) / (EPISODE_STEPS + 1 - STAY_STEPS)
        xy = get_stay_location(episode) * (1 - progress) + get_stay_location(episode + 1) * progress
        x, y = (xy + rng.normal(0, 10, xy.shape)).T
        times = START + (60 * step + rng.integers(10, size=n_users)).astype("m8[s]")
        frames.append(pd.DataFrame({"x": x, "y": y, "user": np.arange(n_users), "t": times}))
    return pd.concat(frames, ignore_index=True)


def make_halos(n_rows, seed):
    """Return particles in a periodic unit cube, 40% of them in halos of power-law mass."""
    rng, n_halos = np.random.default_rng(seed), max(1, n_rows // 500)
    masses = rng.pareto(1.2, n_halos).clip(max=2000) + 1
    masses *= 0.4 / masses.sum()
    halos = rng.choice(n_halos, n_rows, p=masses / masses.sum())
    radii = (masses / 800) ** (1 / 3)  # a mean overdensity of about 200
    directions = rng.normal(size=(n_rows, 3))
    directions *= (rng.random(n_rows) * radii[halos] / np.linalg.norm(directions, axis=1))[:, None]
    X = rng.random((n_halos, 3))[halos] + directions
    is_background = rng.random(n_rows) < 0.6
    X[is_background] = rng.random((is_background.sum(), 3))
    return Job(X % 1, 0.2 * n_rows ** (-1 / 3), 1)


def generate_overhead_cases(args):
    """Yield (name, job, parameters, keys)."""
    rng, n_rows = np.random.default_rng(args.seed), int(5e6 * args.scale)
    yield "halos, periodic", make_halos(n_rows, args.seed), {"boxsize": 1}, {}
    uniform, gps = (WORKLOADS[name].make_job(n_rows, args.seed) for name in ("uniform", "gps"))
    yield "uniform, periodic", uniform, {"boxsize": 1}, {}
    lonlat = WORKLOADS["lonlat"].make_job(n_rows, args.seed)
    times = START + rng.integers(30 * 86_400, size=n_rows).astype("m8[s]")
    for name, job in [("gps", gps), ("uniform", uniform), ("lonlat", lonlat)]:
        for n_groups in (10, 1000, 100_000, 1_000_000):
            groups = rng.integers(n_groups, size=n_rows)
            yield f"{name}, {n_groups:,} random groups", job, {}, {"groups": groups}
        for time_eps in ("5min", "1D"):
            yield f"{name}, {time_eps} of 30 days", job, {"time_eps": time_eps}, {"times": times}
    n_users = int(10_000 * args.scale)
    frame = make_tracks(range(500), n_users, args.seed)
    tracks, users, times = (
        Job(frame[["x", "y"]].to_numpy().copy(), 50, 10),
        frame["user"],
        frame["t"],
    )
    yield "tracks, by user", tracks, {}, {"groups": users}
    yield "tracks, by user name", tracks, {}, {"groups": "user " + users.astype(str)}
    yield "tracks, by time", tracks, {"time_eps": "5min"}, {"times": times}
    yield (
        "tracks, by user and time",
        tracks,
        {"time_eps": "5min"},
        {"groups": users, "times": times},
    )


def measure_overhead(args):
    for name, job, parameters, keys in generate_overhead_cases(args):
        create = partial(DBSCAN, job.eps, min_samples=job.min_samples, metric=job.metric)
        fits = [partial(create().fit, job.X), partial(create(**parameters).fit, job.X, **keys)]
        plain, seconds = np.min([[measure_time(fit)[0] for fit in fits] for _ in range(5)], axis=0)
        yield name, f"{len(job.X):,}", plain, seconds, seconds / plain


def link_friends(X, eps):
    pairs = KDTree(X, boxsize=1).query_pairs(eps, output_type="ndarray")
    graph = scipy.sparse.coo_array((np.ones(len(pairs), bool), pairs.T), (len(X), len(X)))
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def compare_peers(args):
    halos = make_halos(int(3e6 * args.scale), args.seed)
    estimator = DBSCAN(halos.eps, min_samples=1, boxsize=1)
    cases = [("friends-of-friends", halos.X, estimator, partial(link_friends, eps=halos.eps))]
    for workload, n_rows in [("lidar", 300_000), ("features8", 100_000)]:
        job = WORKLOADS[workload].make_job(int(n_rows * args.scale), args.seed)
        scales = np.geomspace(0.5, 2, job.X.shape[1])
        covariance = np.diag(scales**2) + 0.2 * (1 - np.eye(len(scales)))
        metrics = [("seuclidean", {"V": scales**2}, -1)]
        if workload == "lidar":  # scikit-learn's Mahalanobis labels are wrong on several threads.
            metrics.append(("mahalanobis", {"VI": np.linalg.inv(covariance)}, 1))
        for metric, metric_params, n_jobs in metrics:
            parameters = {"min_samples": 10, "metric": metric, "metric_params": metric_params}
            peer = sklearn.cluster.DBSCAN(
                job.eps, algorithm="ball_tree", n_jobs=n_jobs, **parameters
            )
            X, estimator = job.X * scales, DBSCAN(job.eps, **parameters)
            cases.append((f"{metric}, {workload}", X, estimator, peer.fit_predict))
    for name, X, estimator, run_peer in cases:
        seconds, labels = measure_time(partial(estimator.fit_predict, X), repeats=3)
        peer_seconds, expected = measure_time(partial(run_peer, X))
        is_equal = np.array_equal(labels, expected)
        yield name, f"{len(X):,}", seconds, peer_seconds, peer_seconds / seconds, is_equal


def cluster_tracks(args):
    n_users, n_steps = 100_000, int(2000 * args.scale)
    ranges = [range(start, start + 10) for start in range(0, n_steps, 10)]
    with start_workers(2, memory_limit="1.5GB") as client:
        process_ids = client.run(os.getpid)
        frame = dd.from_map(make_tracks, ranges, n_users=n_users, meta=make_tracks([0], 1)[:0])
        estimator = DBSCAN(50, min_samples=8, time_eps="5min")
        keys = {"groups": frame["user"], "times": frame["t"]}
        seconds, _ = measure_time(partial(estimator.fit, frame[["x", "y"]], **keys))
        n_stays = n_users * -(-n_steps // EPISODE_STEPS)
        peaks = (max(client.run(get_peak_memory).values()), get_peak_memory())
        counts = (f"{count:,}" for count in (n_users * n_steps, estimator.n_clusters_, n_stays))
        yield (
            *counts,
            seconds,
            *(peak / 1e9 for peak in peaks),
            client.run(os.getpid) != process_ids,
        )


TABLES = {
    "tracks": ("rows clusters stays seconds worker_GB client_GB restarts", cluster_tracks),
    "overhead": ("case rows plain_seconds seconds ratio", measure_overhead),
    "peers": ("case rows seconds peer_seconds speedup equal_labels", compare_peers),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="a factor for the row counts")
    args = parser.parse_args()
    for table in args.only:
        header, generate_rows = TABLES[table]
        print_table([name.replace("_", " ") for name in header.split()], generate_rows(args))
