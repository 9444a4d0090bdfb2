"""Finds the stored results for a DataFrame partition by the partition's content.

`df.assign(cluster=labels)` keeps rows aligned only if the labels derive from the frame through
`map_partitions`. There, neither a partition's number, its boundaries nor the order of its rows
need be those of the fit: Dask's optimizer fuses and splits partitions depending on the final
query, and shuffles order rows by time of arrival. Equal rows have equal results, so content is a
safe key. It also shows when the frame has changed since the fit.
"""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from threading import Lock
from typing import IO

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed

from dask_dbscan._execution.dask_adapter import QueryPlan
from dask_dbscan._execution.fingerprints import (
    CHANGED_INPUT_MESSAGE,
    Fingerprint,
    compute_digest,
    compute_row_checksums,
)
from dask_dbscan._execution.graphs import compute_layer, delay_value, map_delayed
from dask_dbscan._execution.options import ExecutionOptions
from dask_dbscan._execution.workers import get_active_client, keep_alive

type StoredArray = np.ndarray | Delayed

_AMBIGUOUS_ROWS_MESSAGE = (
    "Rows of X are identical but for their labels, groups or times, so a Series cannot be aligned "
    "with them. Take groups and times from the DataFrame of X, drop zero vectors under the cosine "
    "metric, or pass X.to_dask_array()."
)


def index_results(
    results: Sequence[StoredArray],
    blocks: Sequence[StoredArray],
    fingerprints: list[Fingerprint],
    plan: QueryPlan,
    options: ExecutionOptions,
) -> Delayed:
    """Build the index that `look_up_results` takes, from one result per block."""
    _validate_duplicate_blocks(results, fingerprints, options)
    client = get_active_client() if isinstance(results[0], Delayed) else None
    tables: Sequence[StoredArray] = []
    if plan.is_shuffled:
        results, tables = [], _store_tables(blocks, fingerprints, results, options)
    else:
        results = results if client is None else dask.persist(*results)
        if plan.has_variable_partitions:  # lazy: a lookup reads the few blocks that it needs
            tables = map_delayed("index-rows", _build_table, blocks, fingerprints, results)
    index = delay_value(_ResultIndex(results, tables, fingerprints, plan.has_variable_partitions))
    if client is None:
        return index
    from distributed import futures_of

    # As dependencies, all results would be sent to each task. So lookups fetch their own, and
    # the client references them for as long as the scheduler knows the index.
    persisted_index = index.persist()
    keep_alive(client, futures_of(persisted_index)[0], index)
    return persisted_index


def look_up_results(block: np.ndarray, index: _ResultIndex) -> np.ndarray:
    block_numbers = index.find_blocks(block)
    if block_numbers is None:
        return index.find_rows(block)
    return np.concatenate(_load([index.results[number] for number in block_numbers]))


class _ResultIndex:
    """`results` holds each block's values in order, and `tables` its (row key, value) records."""

    def __init__(
        self,
        results: Sequence[StoredArray],
        tables: Sequence[StoredArray],
        fingerprints: list[Fingerprint],
        has_variable_partitions: bool,
    ) -> None:
        self.results, self._tables, self._fingerprints = results, tables, fingerprints
        self._has_variable_partitions = has_variable_partitions
        # The digest of the first row, the length and the digest of all rows identify a block.
        self._numbers: dict[bytes, dict[int, dict[bytes, int]]] = {}
        for number, (n_rows, first_row, all_rows, _) in enumerate(fingerprints if results else []):
            self._numbers.setdefault(first_row, {}).setdefault(n_rows, {})[all_rows] = number

    def find_blocks(self, rows: np.ndarray) -> list[int] | None:
        """The numbers of the blocks whose concatenation is `rows`, or None."""
        if not len(rows):
            return []
        by_length = self._numbers.get(compute_digest(rows[:1]), {})
        for length in sorted(by_length, reverse=True):
            number = by_length[length].get(compute_digest(rows[:length]))
            if number is not None and (remainder := self.find_blocks(rows[length:])) is not None:
                return [number, *remainder]
        return None

    def find_rows(self, rows: np.ndarray) -> np.ndarray:
        """Join `rows` with the tables on their keys, until every row has a value."""
        keys = _compute_row_keys(rows)
        inverse_indices, unique_keys = pd.factorize(keys)
        key_index, values = pd.Index(unique_keys), np.empty(0)
        is_found = np.zeros(len(unique_keys), bool)
        for number in self._rank_blocks(rows) if self._tables else []:
            [table] = _load([self._tables[number]])
            if not (self._has_variable_partitions or _are_permutations(keys, table["key"])):
                continue
            indices = key_index.get_indexer(table["key"])
            indices, matches = indices[indices >= 0], table["value"][indices >= 0]
            values = values if len(values) else np.empty(len(unique_keys), matches.dtype)
            is_new = ~is_found[indices]
            values[indices[is_new]], is_found[indices] = matches[is_new], True
            if not np.array_equal(values[indices], matches, equal_nan=True):
                raise ValueError(_AMBIGUOUS_ROWS_MESSAGE)
            if is_found.all():
                return values[inverse_indices]
        raise ValueError(CHANGED_INPUT_MESSAGE)

    def _rank_blocks(self, rows: np.ndarray) -> list[int]:
        """First the blocks with the most sampled rows in `rows`, then their neighbors."""
        checksums = pd.Index(pd.unique(compute_row_checksums(rows)))
        samples = [
            np.frombuffer(fingerprint.sample, np.uint32) for fingerprint in self._fingerprints
        ]
        overlaps = np.array(
            [np.sum(checksums.get_indexer(sample) >= 0) / max(1, len(sample)) for sample in samples]
        )
        neighbor_overlaps = np.convolve(overlaps, [1, 0, 1])[1:-1]
        return np.lexsort((-neighbor_overlaps, -overlaps)).tolist()


def _compute_row_keys(rows: np.ndarray) -> np.ndarray:
    """A 106-bit hash of each row, as a complex number, for which pandas has hash tables."""
    halves = []
    for seed in (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F):
        hashes = np.full(len(rows), seed, np.uint64)
        for column in rows.T:
            hashes = pd.util.hash_array(hashes ^ column.astype(np.float64).view(np.uint64))
        halves.append(hashes >> 11)
    return halves[0] + 1j * halves[1]


def _are_permutations(keys: np.ndarray, other_keys: np.ndarray) -> bool:
    checksums = {array.real.astype(np.uint64).sum() for array in (keys, other_keys)}
    return len(keys) == len(other_keys) and len(checksums) == 1


def _build_table(block: np.ndarray, fingerprint: Fingerprint, values: np.ndarray) -> np.ndarray:
    fingerprint.verify(block)
    table = np.empty(len(values), [("key", np.complex128), ("value", values.dtype)])
    table["key"], table["value"] = _compute_row_keys(block), values
    return table


def _store_tables(
    blocks: Sequence[StoredArray],
    fingerprints: list[Fingerprint],
    results: Sequence[StoredArray],
    options: ExecutionOptions,
) -> Sequence[StoredArray]:
    """Build all tables now, since reading one block again would repeat the whole shuffle."""
    if not isinstance(blocks[0], Delayed):
        return list(map(_build_table, _load(blocks), fingerprints, _load(results), strict=True))
    tables = map_delayed("index-rows", _build_table, blocks, fingerprints, results)
    if get_active_client() is not None:
        persisted = dask.persist(*tables)
        compute_layer(map_delayed("count-rows", len, persisted), options)  # waits, raises errors
        return persisted
    with tempfile.TemporaryFile(dir=dask.config.get("temporary-directory", None)) as file:
        spill = map_delayed("spill-table", partial(_append_table, file, Lock()), tables)
        # A file object cannot be sent to another process, whichever local scheduler is set.
        locations = dask.compute(*spill, scheduler="threads", num_workers=options.threads.count)
        file.flush()
        buffer = np.memmap(file, mode="r")
    return [buffer[start:stop].view(dtype) for start, stop, dtype in locations]


def _append_table(file: IO[bytes], lock: Lock, table: np.ndarray) -> tuple[int, int, np.dtype]:
    with lock:
        start = file.tell()
        return start, start + file.write(table.view(np.uint8).data), table.dtype


def _load(arrays: Sequence[StoredArray]) -> Sequence[np.ndarray]:
    """Compute the arrays if they are Delayed. In a task, `Client.get` secedes while it waits."""
    if in_memory := [array for array in arrays if isinstance(array, np.ndarray)]:
        return in_memory
    return dask.compute(*arrays, scheduler=get_active_client() or "sync")


def _validate_duplicate_blocks(
    results: Sequence[StoredArray], fingerprints: list[Fingerprint], options: ExecutionOptions
) -> None:
    by_content = defaultdict(list)
    for fingerprint, result in zip(fingerprints, results, strict=True):
        by_content[fingerprint].append(result)
    for fingerprint, duplicates in by_content.items():
        if fingerprint.n_rows and len(duplicates) > 1:
            digests = map_delayed("digest", compute_digest, duplicates)
            if len(set(compute_layer(digests, options))) > 1:
                raise ValueError(_AMBIGUOUS_ROWS_MESSAGE)
