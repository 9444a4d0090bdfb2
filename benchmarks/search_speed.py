"""DRLSearch's run time: on the paper's four data sets, and on gps rows against the dbscan package.

python -m benchmarks.search_speed --data DIRECTORY [--rows 1000000] [--peer-runs 3]

A warm `fit` consists of the neighbor graph, 30 rounds, and the exact labels of all rows.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from unittest import mock

import dbscan
import numpy as np
from distributed import wait

from benchmarks.harness import measure_time, print_table, split_rows, start_workers
from benchmarks.search_accuracy import PAPER_DATASETS, mask_labels, read_paper_datasets
from benchmarks.workloads import WORKLOADS
from dask_dbscan import DBSCAN, DRLSearch
from dask_dbscan._search.search_loop import SearchLoop


def measure_paper_datasets(directory):
    for name, (X, classes) in zip(PAPER_DATASETS, read_paper_datasets(directory), strict=True):
        fit = partial(DRLSearch(random_state=0).fit, X, mask_labels(classes, 0))
        fit()
        start = time.process_time()
        seconds, _ = measure_time(fit)
        yield [name, time.process_time() - start, seconds]


def measure_fit(fit):
    """The minimum seconds of a whole fit, and of its search loop."""
    find_best_trial, loop_seconds = SearchLoop.find_best_trial, []

    def measure_loop(loop):
        seconds, best_trial = measure_time(partial(find_best_trial, loop))
        loop_seconds.append(seconds)
        return best_trial

    with mock.patch.object(SearchLoop, "find_best_trial", measure_loop):
        return measure_time(fit, repeats=3)[0], min(loop_seconds)


def measure_on_threads(X, n_threads, sample_rows):
    search = DRLSearch(DBSCAN(n_jobs=n_threads), sample_rows=sample_rows, random_state=0)
    return measure_fit(partial(search.fit, X))


def measure_on_workers(X, n_workers, sample_rows):
    """Each worker has one thread, and so has this process, which builds the neighbor graph."""
    with start_workers(n_workers):
        rows = split_rows(X, 4).persist()
        wait(rows)
        search = DRLSearch(DBSCAN(n_jobs=1), sample_rows=sample_rows, random_state=0)
        return measure_fit(lambda: search.fit(rows).labels_.max().compute())


def measure_gps(n_rows, peer_runs):
    job = WORKLOADS["gps"].make_job(n_rows)
    peer = 30 * measure_time(partial(dbscan.DBSCAN, job.X, job.eps, job.min_samples), peer_runs)[0]
    yield [f"30 x the best of {peer_runs} runs of dbscan", peer, "", "", "", ""]
    for scope, sample_rows in {"a sample": None, "all rows": n_rows}.items():
        for name, measure in {"threads": measure_on_threads, "workers": measure_on_workers}.items():
            one, two = np.array([measure(job.X, count, sample_rows) for count in (1, 2)])
            yield [f"{scope}, two {name}", two[0], peer / two[0], two[1], *one / two]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--peer-runs", type=int, default=3)
    options = parser.parse_args()
    print_table(["20% of labels", "CPU seconds", "seconds"], measure_paper_datasets(options.data))
    header = [f"{options.rows:,} gps rows", "fit, s", "over dbscan", "rounds, s"]
    header += ["fit, over one", "rounds, over one"]
    print_table(header, measure_gps(options.rows, options.peer_runs))
