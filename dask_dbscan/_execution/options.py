"""The parameters that change how a job runs, and never its result."""

from typing import NamedTuple

from dask_dbscan._utils.threads import Threads
from dask_dbscan._utils.validation import is_dask, validate_device, validate_integer


class ExecutionOptions(NamedTuple):
    threads: Threads
    n_jobs: int | None
    tile_rows: int | None
    verbose: bool
    device: str | None = None

    @classmethod
    def from_parameters(
        cls,
        X: object = None,
        n_jobs: int | None = None,
        tile_rows: int | None = None,
        verbose: bool = False,
        device: str | None = None,
    ) -> ExecutionOptions:
        """Validate the parameters. For a Dask `X`, `n_jobs` defaults to Dask's `num_workers`."""
        validate_device(device)
        if tile_rows is not None:
            tile_rows = validate_integer("tile_rows", tile_rows, 1)
        if n_jobs is None and is_dask(X):
            import dask

            n_jobs = dask.config.get("num_workers", None)
        return cls(Threads(n_jobs), n_jobs, tile_rows, bool(verbose), device)
