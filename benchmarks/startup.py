"""New processes: the first run with compilation, a small job with imports, and peak memory.

python -m benchmarks.startup
"""

import os
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.harness import measure_time, print_table

SMALL_PROGRAM = """
import numpy as np
from {} import DBSCAN
DBSCAN(0.03).fit(np.random.default_rng(0).random((1000, 2)))
"""
MEMORY_PROGRAM = """
import numpy as np
from benchmarks.harness import measure_peak_memory, measure_time
from benchmarks.workloads import WORKLOADS
from dask_dbscan import DBSCAN
job = WORKLOADS["{workload}"].make_job(5_000_000)
X = np.ones_like(job.X) if {identical_rows} else job.X
estimator = DBSCAN(job.eps * {eps_factor}, min_samples=job.min_samples)
DBSCAN(job.eps).fit(job.X[:200_000])
(seconds, _), peak_bytes = measure_peak_memory(lambda: measure_time(lambda: estimator.fit(X)))
print(seconds, peak_bytes / len(X))
"""


def run_program(program, **environment):
    return subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | environment,
        check=True,
        capture_output=True,
    ).stdout


def measure_startup():
    with tempfile.TemporaryDirectory() as cache_directory:
        program = SMALL_PROGRAM.format("dask_dbscan")
        run_fit = partial(run_program, program, NUMBA_CACHE_DIR=cache_directory)
        yield "first run, compiling", measure_time(run_fit)[0]
        yield "1,000 rows, warm cache", measure_time(run_fit, repeats=5)[0]
    run_peer = partial(run_program, SMALL_PROGRAM.format("sklearn.cluster"))
    yield "1,000 rows, scikit-learn", measure_time(run_peer, repeats=5)[0]


def measure_memory():
    for workload, eps_factor, identical_rows in [
        ("gps", 1, False),
        ("gps", 1e-4, False),
        ("gps", 1e4, False),
        ("uniform", 1, False),
        ("uniform", 1, True),
    ]:
        program = MEMORY_PROGRAM.format(
            workload=workload, eps_factor=eps_factor, identical_rows=identical_rows
        )
        name = "identical rows" if identical_rows else f"{workload}, eps x {eps_factor:g}"
        yield name, *map(float, run_program(program).split())


if __name__ == "__main__":
    print_table(["new process", "seconds"], measure_startup())
    print_table(["5M rows in 2-D", "seconds", "peak bytes per row above input"], measure_memory())
