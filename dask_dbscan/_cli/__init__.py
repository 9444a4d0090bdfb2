"""The ``dask-dbscan`` command. Its modules import little until a run needs more."""
