"""Row blocks, Dask graphs and worker resources."""
