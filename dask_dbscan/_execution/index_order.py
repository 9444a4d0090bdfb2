"""Detects a Series that has the index of a Dask DataFrame in another order, block by block."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import pandas as pd


class IndexSums(NamedTuple):
    """Sums of the hashes of a block's index labels, modulo 2^64."""

    n_rows: int
    total: int
    weighted_total: int  # each hash times its position


def sum_index_hashes(block: pd.DataFrame | pd.Series) -> IndexSums:
    import pandas as pd

    hashes = pd.util.hash_pandas_object(block.index).to_numpy()
    positions = np.arange(len(hashes), dtype=np.uint64)
    return IndexSums(len(hashes), int(hashes.sum()), int(hashes @ positions))


def _concatenate_sums(parts: Sequence[IndexSums]) -> IndexSums:
    n_rows = total = weighted_total = 0
    for part in parts:
        weighted_total += part.weighted_total + n_rows * part.total
        n_rows, total = n_rows + part.n_rows, total + part.total
    return IndexSums(n_rows, total % 2**64, weighted_total % 2**64)


def validate_index_sums(
    name: str, column_parts: Sequence[IndexSums], frame_parts: Sequence[IndexSums]
) -> None:
    column, frame = _concatenate_sums(column_parts), _concatenate_sums(frame_parts)
    if column.total == frame.total and column.weighted_total != frame.weighted_total:
        raise ValueError(
            f"{name} has the index labels of X in another order; dask.dataframe.from_pandas sorts "
            "the index. Pass a column of the same Dask DataFrame, or an array to match rows by "
            "position."
        )
