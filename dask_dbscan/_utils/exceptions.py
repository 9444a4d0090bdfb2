"""Exceptions and warnings that several layers use."""

import warnings
from pathlib import Path


class QuadraticWorkWarning(UserWarning):
    """A job must compare nearly all pairs of rows, and is estimated to take over a minute.

    Examples
    --------
    >>> import warnings
    >>> from dask_dbscan import QuadraticWorkWarning
    >>> with warnings.catch_warnings(action="error", category=QuadraticWorkWarning):
    ...     pass  # A fit in this block raises instead of starting such a job.
    """

    __module__ = "dask_dbscan"


class IntegerPrecisionError(ValueError):
    """A conversion to float64 would round an integer of X."""


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Attribute a warning to the first stack frame outside this package."""
    warnings.warn(message, category, 2, skip_file_prefixes=(str(Path(__file__).parent.parent),))
