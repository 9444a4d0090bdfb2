"""This package's keys in Dask's configuration, and their defaults.

The defaults are not passed to `dask.config.update_defaults`: this module is imported lazily, so
the first fit would modify the configuration.
"""

import dask

SCRATCH, WAIT, WORKERS = "dbscan.scratch", "dask-dbscan.wait", "dask-dbscan.workers"
_DEFAULTS = {SCRATCH: None, WAIT: "10 minutes", WORKERS: None}


def get_setting(key: str) -> str | int | None:
    return dask.config.get(key, _DEFAULTS[key])
