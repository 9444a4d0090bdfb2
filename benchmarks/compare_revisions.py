"""Time a fixed set of cases on two checkouts in alternation, and compare their results.

    git worktree add ../baseline COMMIT
    python -m benchmarks.compare_revisions ../baseline . [--only REGEX] [--seconds 5] [--scale 1]

Each checkout runs in a process of its own, on the same inputs and through public names only.
Times are minima, and a ratio above 1 means that the candidate is slower. The exit code is 1 if
any result differs. With warm kernel caches, the defaults take about 4 minutes on 2 cores.
"""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import compute_if_lazy, measure_time, print_table, split_rows, start_workers
from benchmarks.workloads import WORKLOADS, make_spherical_clusters

SEED = 5


class CaseRunner:
    """The state of one checkout's process.

    Each `prepare_*` method returns the function to time. That function returns an array to
    compare, a function that reads such an array outside the timing, or None.
    """

    def __init__(self, checkout, directory, scale):
        # A link exposes the checkout's package without its own version of `benchmarks`.
        Path(directory, "dask_dbscan").symlink_to(checkout / "dask_dbscan")
        sys.path.insert(0, directory)
        os.environ["PYTHONPATH"] = directory
        os.chdir(directory)
        import dask_dbscan

        assert Path(dask_dbscan.__file__).resolve().parent.parent == checkout
        self.package, self.scale, self.resources = dask_dbscan, scale, ExitStack()

    def scale_row_count(self, n_rows):
        return max(1000, int(n_rows * self.scale))

    def make_job(self, workload, n_rows):
        return WORKLOADS[workload].make_job(self.scale_row_count(n_rows), SEED)

    def prepare_process(self, *arguments):
        def run_process():
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        return run_process

    def prepare_fit(self, estimator, X, input_type):
        if input_type == "tiles":
            self.resources.enter_context(start_workers(2))
            estimator.set_params(tile_rows=len(X) // 7)
        if input_type == "Dask DataFrame":
            import dask.dataframe as dd

            X = dd.from_pandas(pd.DataFrame(X), npartitions=8)
        elif input_type != "NumPy":
            X = split_rows(X)
        return lambda: compute_if_lazy(estimator.fit_predict(X))

    def prepare_dbscan(self, workload, n_rows, input_type="NumPy"):
        job = self.make_job(workload, n_rows)
        estimator = self.package.DBSCAN(job.eps, min_samples=job.min_samples, metric=job.metric)
        return self.prepare_fit(estimator, job.X, input_type)

    def prepare_kddbscan(self, workload, n_rows, input_type="NumPy"):
        job = self.make_job(workload, n_rows)
        return self.prepare_fit(self.package.KDDBSCAN(metric=job.metric), job.X, input_type)

    def prepare_estimator(self, class_name, n_rows, **parameters):
        X = make_spherical_clusters(self.scale_row_count(n_rows), SEED)
        estimator = getattr(self.package, class_name)(random_state=0, **parameters)
        return self.prepare_fit(estimator, X, "NumPy")

    def prepare_k_distances(self):
        return partial(self.package.k_distances, self.make_job("uniform", 500_000).X, 9)

    def fit_gps(self):
        job = self.make_job("gps", 1_000_000)
        return job.X, self.package.DBSCAN(job.eps, min_samples=job.min_samples).fit(job.X)

    def prepare_predict(self):
        X, estimator = self.fit_gps()
        return partial(estimator.predict, X + estimator.eps / 3)

    def prepare_summary(self):
        X, estimator = self.fit_gps()
        return lambda: self.package.cluster_summary(X, estimator.labels_)["size"]

    def prepare_report(self):
        X, estimator = self.fit_gps()

        def write_report():
            self.package.write_report("report.html", X, estimator.labels_, estimator=estimator)

        return write_report

    def prepare_command(self, suffix, n_rows):
        job = self.make_job("gps", n_rows)
        getattr(pd.DataFrame(job.X, columns=["x", "y"]), f"to_{suffix}")(
            "in." + suffix, index=False
        )
        run_process = self.prepare_process(
            *f"-m dask_dbscan cluster in.{suffix} -o out.{suffix} --overwrite --quiet".split(),
            *f"--eps {job.eps} --min-samples {job.min_samples}".split(),
        )

        def run_command():
            run_process()
            return lambda: getattr(pd, f"read_{suffix}")(f"out.{suffix}")["cluster"]

        return run_command


def define_case(method, *arguments, **keywords):
    return lambda runner: method(runner, *arguments, **keywords)


FIRST_FIT = "import numpy, dask_dbscan; dask_dbscan.DBSCAN(0.5).fit(numpy.eye(1000, 2))"
CASES = {
    "start-up: import": define_case(CaseRunner.prepare_process, "-c", "import dask_dbscan"),
    "start-up: first fit": define_case(CaseRunner.prepare_process, "-c", FIRST_FIT),
    "start-up: --help": define_case(CaseRunner.prepare_process, "-m", "dask_dbscan", "--help"),
    "start-up: command": define_case(CaseRunner.prepare_command, "csv", 1000),
    **{
        f"DBSCAN {workload} {n_rows:,}, {input_type}": define_case(
            CaseRunner.prepare_dbscan, workload, n_rows, input_type
        )
        for workload, n_rows, input_type in [
            ("gps", 1000, "NumPy"),
            ("gps", 2_000_000, "NumPy"),
            ("uniform", 1_000_000, "NumPy"),
            ("lidar", 1_000_000, "NumPy"),
            ("lonlat", 1_000_000, "NumPy"),
            ("features16", 30_000, "NumPy"),
            ("embeddings", 10_000, "NumPy"),
            ("gps", 1000, "Dask array"),
            ("gps", 2_000_000, "Dask array"),
            ("gps", 2_000_000, "Dask DataFrame"),
            ("gps", 2_000_000, "tiles"),
        ]
    },
    "DBSCAN predict": CaseRunner.prepare_predict,
    "KDDBSCAN, NumPy": define_case(CaseRunner.prepare_kddbscan, "uniform", 300_000),
    "KDDBSCAN, tiles": define_case(CaseRunner.prepare_kddbscan, "uniform", 200_000, "tiles"),
    "k_distances": CaseRunner.prepare_k_distances,
    "adaptive": define_case(CaseRunner.prepare_estimator, "AdaptiveDBSCAN", 200_000, n_clusters=8),
    "federated": define_case(
        CaseRunner.prepare_estimator,
        "FederatedDBSCAN",
        2_000_000,
        n_clusters=8,
        bounds=(0, 100),
        noise_seed=0,
    ),
    "search": define_case(CaseRunner.prepare_estimator, "DRLSearch", 20_000),
    "summary": CaseRunner.prepare_summary,
    "report": CaseRunner.prepare_report,
    "command: CSV": define_case(CaseRunner.prepare_command, "csv", 1_000_000),
    "command: Parquet": define_case(CaseRunner.prepare_command, "parquet", 2_000_000),
}
_process_state = {}  # of a checkout's process: "runner" and the current "function"


def initialize_process(*arguments):
    _process_state["runner"] = CaseRunner(*arguments)


def warm_up_case(name):
    """Prepare the case, run it once and return its result."""
    _process_state["function"] = CASES[name](_process_state["runner"])
    result = _process_state["function"]()
    return None if result is None else np.asarray(result() if callable(result) else result)


def time_case():
    return measure_time(_process_state["function"])[0]


def close_case():
    del _process_state["function"]
    _process_state["runner"].resources.close()


def compare_case(name, executors, duration):
    """Return a table row. The checkouts run in the order ABBA for about `duration` seconds."""
    results = [executor.submit(warm_up_case, name).result() for executor in executors]
    times, order, deadline = ([], []), [0, 1], time.monotonic() + duration
    while len(times[0]) < 2 or (time.monotonic() < deadline and len(times[0]) < 200):
        for index in order:
            times[index].append(executors[index].submit(time_case).result())
        order.reverse()
    for executor in executors:
        executor.submit(close_case).result()
    baseline, candidate = map(min, times)
    verdict = "" if results[0] is None else "yes" if np.array_equal(*results) else "NO"
    return name, len(times[0]), baseline, candidate, f"{candidate / baseline:.3f}", verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("candidate", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for case names")
    parser.add_argument("--seconds", type=float, default=5, help="the time to spend on each case")
    parser.add_argument("--scale", type=float, default=1, help="a factor for the row counts")
    args = parser.parse_args()
    names = filter(re.compile(args.only).search, CASES)
    with ExitStack() as stack:
        executors = []
        for checkout in (args.baseline, args.candidate):
            directory = stack.enter_context(tempfile.TemporaryDirectory())
            context = multiprocessing.get_context("spawn")
            arguments = (checkout.resolve(), directory, args.scale)
            executor = ProcessPoolExecutor(1, context, initialize_process, arguments)
            executors.append(stack.enter_context(executor))
        header = ["case", "runs", "baseline, s", "candidate, s", "ratio", "equal results"]
        rows = print_table(header, (compare_case(name, executors, args.seconds) for name in names))
    mismatches = [row[0] for row in rows if row[-1] == "NO"]
    sys.exit(f"Results differ: {mismatches}" if mismatches else 0)


if __name__ == "__main__":
    main()
