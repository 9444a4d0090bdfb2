"""Numerical building blocks on NumPy and numba. Nothing here knows Dask or pandas."""
