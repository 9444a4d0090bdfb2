"""Seconds for the summary, the picture and the report, beside pandas and a Matplotlib scatter.

python -m benchmarks.report_speed [--rows 1000 100000 10000000] [--columns 2]

python -m benchmarks.report_speed --only hulls [--hull-rows 20000000]

Dask data is generated inside its tasks, so any number of rows fits in memory. "hulls" summarizes
the fit of gps rows, and compares each summary with that fit.
"""

import argparse
import io
import tempfile
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.harness import measure_time, print_table, split_rows
from benchmarks.workloads import WORKLOADS
from dask_dbscan import DBSCAN, cluster_summary, plot_clusters, write_report

CLUSTER_COUNT = 100
CHUNK_VALUES = 4_000_000


def make_labeled_blobs(n_rows, width):
    rng = da.random.default_rng(0)
    chunk = CHUNK_VALUES // width
    labels = rng.integers(-1, CLUSTER_COUNT, n_rows, chunks=chunk)
    centers = np.random.default_rng(0).uniform(0, 100, (CLUSTER_COUNT + 1, width))
    row_centers = labels.map_blocks(
        lambda block: centers[block], new_axis=1, chunks=(labels.chunks[0], (width,)), dtype=float
    )
    return row_centers + rng.standard_normal((n_rows, width), chunks=(chunk, width)), labels


def summarize_with_pandas(X, labels):
    return pd.DataFrame(X).groupby(labels).agg(["size", "mean", "min", "max"])


def draw_clusters(X, labels):
    plot_clusters(X, labels).savefig(io.BytesIO())


def draw_scatter(X, labels):
    figure = Figure()
    figure.subplots().scatter(X[:, 0], X[:, 1], c=labels, s=1, linewidths=0)
    figure.savefig(io.BytesIO())


def build_report(X, labels):
    with tempfile.TemporaryDirectory() as directory:
        write_report(Path(directory, "report.html"), X, labels)


def measure_seconds(job, *data):
    return measure_time(lambda: job(*data))[0]


def measure_all(options):
    build_report(*make_labeled_blobs(1000, options.columns))  # Imports and compilation.
    for n_rows in options.rows:
        lazy = make_labeled_blobs(n_rows, options.columns)
        data = da.compute(*lazy) if n_rows <= options.max_in_memory else None
        for job, peer in (
            (cluster_summary, summarize_with_pandas),
            (draw_clusters, draw_scatter),
            (build_report, None),
        ):
            in_memory = measure_seconds(job, *data) if data else ""
            peer_columns = (
                [peer.__name__, measure_seconds(peer, *data)] if data and peer else ["", ""]
            )
            yield [
                job.__name__,
                f"{n_rows:,}",
                in_memory,
                measure_seconds(job, *lazy),
                *peer_columns,
            ]


def measure_hulls(n_rows):
    job = WORKLOADS["gps"].make_job(n_rows=n_rows, seed=0)
    model = DBSCAN(job.eps, min_samples=job.min_samples)
    fit_seconds, labels = measure_time(lambda: model.fit_predict(job.X), repeats=3)
    table = pd.DataFrame(job.X, columns=["x", "y"]).assign(speed=np.arange(n_rows) % 30)
    lazy = split_rows(job.X)
    yield ["fit", f"{model.n_clusters_:,}", fit_seconds, 1.0]
    for name, X, options in (
        ("summary", job.X, {}),
        ("convex hulls", job.X, {"hull": "convex"}),
        ("convex hulls, Dask", lazy, {"hull": "convex"}),
        ("mean and max", table, {"aggregate": {"speed": ["mean", "max"]}}),
        ("concave hulls", job.X, {"hull": "concave"}),
    ):
        repeats = 1 if options.get("hull") == "concave" else 3
        seconds, summary = measure_time(partial(cluster_summary, X, labels, **options), repeats)
        yield [name, f"{len(summary):,}", seconds, seconds / fit_seconds]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 10_000_000])
    parser.add_argument("--columns", type=int, default=2)
    parser.add_argument("--max-in-memory", type=int, default=10_000_000)
    parser.add_argument("--hull-rows", type=int, default=20_000_000)
    parser.add_argument("--only", choices=["report", "hulls"])
    options = parser.parse_args()
    if options.only != "hulls":
        header = ["job", "rows", "NumPy (s)", "Dask, with generation (s)", "peer", "peer (s)"]
        print_table(header, measure_all(options))
    if options.only != "report":
        print_table(
            ["job", "clusters", "seconds", "against the fit"], measure_hulls(options.hull_rows)
        )
