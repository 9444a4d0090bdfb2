"""The command, file to file, against the library call plus a plain read and write.

    python -m benchmarks.command_files --rows 50000000 --formats parquet

For geoparquet, the baseline is the command on the same rows as plain columns. Both sides
run as new processes with a warm kernel cache, so both times include imports.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import shapely

from benchmarks.harness import measure_time, print_table
from benchmarks.workloads import get_gps_eps, make_gps_chunk

CHUNK_ROWS = 1_000_000
MIN_SAMPLES = 10
BASELINE_SCRIPT = """
import sys
import numpy as np, pyarrow as pa
from dask_dbscan import DBSCAN

input_path, output_path, eps, min_samples = sys.argv[1:]
if input_path.endswith(".csv"):
    from pyarrow.csv import read_csv as read, write_csv as write
else:
    from pyarrow.parquet import read_table as read, write_table as write
table = read(input_path)
X = np.column_stack([table["x"].to_numpy(), table["y"].to_numpy()])
labels = DBSCAN(float(eps), min_samples=int(min_samples)).fit_predict(X)
write(table.append_column("cluster", pa.array(labels)), output_path)
"""


def write_input(path, n_rows):
    is_geo = path.suffix == ".geoparquet"
    schema = pa.schema({"id": pa.int64(), "x": pa.float64(), "y": pa.float64()})
    if is_geo:
        columns = {"geometry": {"encoding": "WKB", "geometry_types": ["Point"], "crs": None}}
        geo = json.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": columns})
        schema = pa.schema({"id": pa.int64(), "geometry": pa.binary()}, {"geo": geo})
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter
    with writer(path, schema) as file:
        for index, start in enumerate(range(0, n_rows, CHUNK_ROWS)):
            X = make_gps_chunk(index, min(CHUNK_ROWS, n_rows - start))
            coordinates = [shapely.to_wkb(shapely.points(X))] if is_geo else X.T
            file.write_table(pa.table([start + np.arange(len(X)), *coordinates], schema=schema))


def read_labels(path):
    if path.suffix == ".csv":
        options = pyarrow.csv.ConvertOptions(include_columns=["cluster"])
        return pyarrow.csv.read_csv(path, convert_options=options)["cluster"]
    return pq.read_table(path, columns=["cluster"])["cluster"]


def compare_with_baseline(directory, suffix, n_rows, repeats):
    input_path, command_output, baseline_output = (
        directory / f"{name}.{suffix}" for name in ("in", "command", "baseline")
    )
    write_input(input_path, n_rows)
    eps, min_samples = str(get_gps_eps(n_rows)), str(MIN_SAMPLES)
    command = [sys.executable, "-m", "dask_dbscan", "cluster", "--overwrite", "--quiet"]
    command += ["--eps", eps, "--min-samples", min_samples]
    run_process = partial(subprocess.run, check=True, stdout=subprocess.DEVNULL)

    script = [sys.executable, "-c", BASELINE_SCRIPT, input_path, baseline_output, eps, min_samples]
    columns = "x,y"
    if suffix == "geoparquet":
        write_input(plain_path := directory / "plain.parquet", n_rows)
        script = [*command, plain_path, "-o", baseline_output, "--columns", columns]
        columns = "geometry"
    command += [input_path, "-o", command_output, "--columns", columns]
    baseline_seconds, _ = measure_time(partial(run_process, script), repeats)
    command_seconds, _ = measure_time(partial(run_process, command), repeats)

    is_equal = "yes" if read_labels(command_output).equals(read_labels(baseline_output)) else "NO"
    ratio = command_seconds / baseline_seconds
    return suffix, f"{n_rows:,}", command_seconds, baseline_seconds, ratio, is_equal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000_000])
    parser.add_argument(
        "--formats", nargs="+", choices=["parquet", "geoparquet", "csv"], default=["parquet"]
    )
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--scratch", help="a directory for the files: about 40 bytes per row")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as directory:
        compare_with_baseline(Path(directory), "parquet", 100_000, 1)  # fills the kernel cache
        print_table(
            ["format", "rows", "command, s", "baseline, s", "ratio", "same labels"],
            (
                compare_with_baseline(Path(directory), suffix, n_rows, arguments.repeats)
                for suffix in arguments.formats
                for n_rows in arguments.rows
            ),
        )


if __name__ == "__main__":
    main()
