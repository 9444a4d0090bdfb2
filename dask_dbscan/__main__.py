"""``python -m dask_dbscan`` is the ``dask-dbscan`` command."""

from dask_dbscan._cli.main import main

if __name__ == "__main__":  # worker processes import this module again
    main(prog_name="dask-dbscan")
