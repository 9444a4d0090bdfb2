"""A party's record of its uploads: a directory with one entry per plan and party."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dask_dbscan.federated._serialization import Federation, open_document, serialize_document

BATCH_ROWS = 1 << 13  # the temporary arrays of a batch fit in the cache


class RowDigests(NamedTuple):
    """Digests of a party's rows. They are not private. Both are empty if there are no rows."""

    ordered: str
    unordered: str  # also empty in the entries of 0.1.0 and 0.2.0

    def matches(self, other: RowDigests) -> bool:
        if self.unordered and other.unordered:
            return self.unordered == other.unordered
        return self.ordered == other.ordered


class RowHasher:
    """Computes `RowDigests` incrementally. The hash function is part of the ledger's format."""

    def __init__(self) -> None:
        self._ordered = hashlib.sha256()
        self._hash_sum = self._row_count = 0

    def update(self, rows: np.ndarray) -> np.ndarray:
        """Hash a block of rows, and return it."""
        self._ordered.update(np.ascontiguousarray(rows, np.float64))
        for start in range(0, len(rows), BATCH_ROWS):
            columns = rows[start : start + BATCH_ROWS].T + np.float64(0)  # normalizes -0.0
            hashes = np.zeros(columns.shape[1], np.uint64)
            for column in columns.view(np.uint64):  # SplitMix64 of the hash plus the next value
                hashes += column + 0x9E3779B97F4A7C15
                hashes = (hashes ^ hashes >> 30) * 0xBF58476D1CE4E5B9
                hashes = (hashes ^ hashes >> 27) * 0x94D049BB133111EB
                hashes ^= hashes >> 31
            self._hash_sum += int(hashes.sum())
        self._row_count += len(rows)
        return rows

    def get_digests(self) -> RowDigests:
        unordered = f"{self._row_count}-{self._hash_sum % 2**64:016x}"
        return RowDigests(*(self._ordered.hexdigest(), unordered) if self._row_count else ("", ""))


class LedgerEntry(NamedTuple):
    party: str
    digests: RowDigests
    loss: float


def get_entry_path(ledger: Path, federation: Federation, party: str) -> Path:
    return ledger / f"{federation.checksum[:32]}-{federation.parties.index(party)}"


def read_entry(path: Path) -> LedgerEntry:
    with open_document(path / "spent.json", "ledger") as content:
        digests = RowDigests(content["rows"], content.get("unordered_rows", ""))
        return LedgerEntry(content["party"], digests, float(content["loss"]))


def write_entry(path: Path, entry: LedgerEntry, upload_text: str) -> bool:
    """Create an entry atomically. Returns False if an earlier or concurrent run created it."""
    content = {
        "party": entry.party,
        "rows": entry.digests.ordered,
        "unordered_rows": entry.digests.unordered,
        "loss": str(entry.loss),  # JSON has no infinity
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = Path(tempfile.mkdtemp(prefix=".", dir=path.parent))  # mode 700
    try:
        (temporary_path / "spent.json").write_text(serialize_document("ledger", content), "utf-8")
        (temporary_path / "upload.json").write_text(upload_text, "utf-8")
        temporary_path.rename(path)  # unlike write_atomically, it fails if the entry exists
    except OSError:
        shutil.rmtree(temporary_path)
        if path.exists():
            return False
        raise
    return True


def compute_other_loss(path: Path, digests: RowDigests) -> float:
    """Bound the loss that one of these rows has incurred in the entries other than `path`.

    The parties of one plan have disjoint rows, unless their digests match. Between plans, digests
    are not compared: other columns, or one more row, change them.
    """
    entries_by_plan: dict[str, list[LedgerEntry]] = {}
    for other_path in path.parent.glob("[!.]*-*/"):
        if other_path != path:
            plan = other_path.name.partition("-")[0]
            entries_by_plan.setdefault(plan, []).append(read_entry(other_path))
    loss = _sum_matching_losses(entries_by_plan.pop(path.name.partition("-")[0], []), digests)
    for entries in entries_by_plan.values():
        loss += max(_sum_matching_losses(entries, entry.digests) or entry.loss for entry in entries)
    return loss


def _sum_matching_losses(entries: list[LedgerEntry], digests: RowDigests) -> float:
    return sum(
        entry.loss for entry in entries if digests.ordered and entry.digests.matches(digests)
    )
