"""Measurement, table output and Dask set-up for all benchmarks."""

import ctypes
import gc
import time
from contextlib import contextmanager
from pathlib import Path


def measure_time(function, repeats=1):
    """Return the minimum wall time in seconds of `repeats` calls, and the last result."""
    min_seconds = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return min_seconds, result


def print_row(values):
    fields = (f"{value:.3g}" if isinstance(value, float) else str(value) for value in values)
    print("| " + " | ".join(fields) + " |", flush=True)


def print_table(header, rows):
    """Print a Markdown table and return its rows. Each row is printed as it is generated."""
    print_row(header)
    print_row(["---"] * len(header))
    printed_rows = []
    for row in rows:
        print_row(row)
        printed_rows.append(row)
    print()
    return printed_rows


def get_peak_memory(pid="self"):
    """Return the peak resident set size of process `pid` in bytes. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def measure_peak_memory(function):
    """Return the result of `function()` and the peak increase in resident set size, in bytes."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM to the current size
    baseline_bytes = get_peak_memory()
    return function(), get_peak_memory() - baseline_bytes


def compute_if_lazy(values):
    return values.compute() if hasattr(values, "compute") else values


def split_rows(X, n_chunks=8):
    """Return `X` as a Dask array of `n_chunks` row chunks, without hashing it."""
    import dask.array as da

    return da.from_array(X, chunks=(-(-len(X) // n_chunks), -1), name=False)


@contextmanager
def start_workers(n_workers, memory_limit="auto"):
    """Yield a Client of `n_workers` single-threaded worker processes on loopback."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client
