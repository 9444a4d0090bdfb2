"""Identifies blocks and rows by content, so that results are never assigned to other rows."""

from typing import NamedTuple

import numpy as np
import xxhash

from dask_dbscan._utils.types import Rows

CHANGED_INPUT_MESSAGE = (
    "A chunk of the input changed between two reads, so its labels would not match its rows. This "
    "happens with unseeded random data, when files are rewritten, and with an array converted from "
    "a shuffled DataFrame. Store or persist the input first, or pass the DataFrame itself."
)
_SAMPLE_SIZE = 128


class Fingerprint(NamedTuple):
    n_rows: int
    first_row: bytes
    all_rows: bytes
    sample: (
        bytes  # uint32 checksums of evenly spaced rows, to find a block that a partition overlaps
    )

    def verify(self, block: Rows) -> None:
        if compute_digest(block) != self.all_rows or block.shape[0] != self.n_rows:
            raise ValueError(CHANGED_INPUT_MESSAGE)


def compute_fingerprint(block: Rows) -> Fingerprint:
    n_rows, sample = block.shape[0], b""
    if isinstance(block, np.ndarray) and block.ndim == 2:
        sample = compute_row_checksums(block[:: 1 + n_rows // _SAMPLE_SIZE]).tobytes()
    return Fingerprint(n_rows, compute_digest(block[:1]), compute_digest(block), sample)


def compute_digest(rows: Rows) -> bytes:
    if isinstance(rows, np.ndarray):
        return xxhash.xxh3_128_digest(rows.reshape(-1).data)
    return b"".join(map(compute_digest, (rows.indptr, rows.indices, rows.data)))


def compute_row_checksums(block: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(block).view(np.uint32).sum(axis=1, dtype=np.uint32)
