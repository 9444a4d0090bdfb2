"""The client and server steps of a federation whose parties exchange files."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dask_dbscan._execution.reduction import reduce_in_tree
from dask_dbscan.federated import _ledger
from dask_dbscan.federated._client import make_upload, merge_summaries, summarize_rows
from dask_dbscan.federated._model import Model
from dask_dbscan.federated._noise import NoiseKey
from dask_dbscan.federated._points import Upload
from dask_dbscan.federated._serialization import Federation, read_upload, serialize_upload
from dask_dbscan.federated._server import build_model, merge_uploads


class Release(NamedTuple):
    upload_path: Path  # in the ledger
    is_repeated: bool  # an earlier run created the upload, and this one spent nothing
    is_empty: bool
    other_loss: float  # of the other uploads that may contain these rows


def release_upload(
    federation: Federation,
    party: str,
    blocks: Iterable[np.ndarray],
    ledger: Path,
    spend_again: bool,
) -> Release:
    """Create the only upload of `party` for this plan. It is recorded before it can be sent."""
    if party not in federation.parties:
        raise ValueError(f"{party!r} is not among the plan's parties: {_join(federation.parties)}.")
    plan, hasher = federation.plan, _ledger.RowHasher()
    summary = merge_summaries(plan, (summarize_rows(plan, hasher.update(rows)) for rows in blocks))
    entry = _ledger.LedgerEntry(party, hasher.get_digests(), plan.settings.privacy_loss)
    path = _ledger.get_entry_path(ledger, federation, party)
    other_loss = _ledger.compute_other_loss(path, entry.digests)
    if other_loss and not spend_again and not path.exists():
        raise ValueError(
            f"According to the ledger {ledger}, uploads under another plan or party name have "
            f"already spent a privacy budget of {other_loss:g}, and this one would add "
            f"{entry.loss:g} for anyone who is in both. If that is agreed, or the rows are of "
            "other people, give --spend-again."
        )
    text = serialize_upload(federation, party, make_upload(plan, summary, NoiseKey.generate()))
    is_repeated = not _ledger.write_entry(path, entry, text)
    if not _ledger.read_entry(path).digests.matches(entry.digests):
        raise ValueError(
            f"{party!r} has already made its upload for this plan, from other rows. A second one "
            f"would spend the budget twice. Send the first, {path / 'upload.json'}, or agree on "
            "a new plan."
        )
    return Release(path / "upload.json", is_repeated, not entry.digests.ordered, other_loss)


def aggregate_uploads(
    federation: Federation, paths: Sequence[Path], allow_missing: bool
) -> tuple[Model, list[str]]:
    """Build the model, reading one upload at a time. Also returns the parties that uploaded."""
    path_by_party: dict[str, Path] = {}

    def read_uploads() -> Iterator[Upload]:
        for path in paths:
            party, upload = read_upload(path, federation)
            if party in path_by_party:
                raise ValueError(
                    f"{path} repeats the upload of {party!r} in {path_by_party[party]}. "
                    "Give one upload per party."
                )
            path_by_party[party] = path
            yield upload

    merged = reduce_in_tree(partial(merge_uploads, federation.plan.max_points), read_uploads())
    missing = [party for party in federation.parties if party not in path_by_party]
    if missing and not allow_missing:
        raise ValueError(
            f"There is no upload from {_join(missing)}. Add the uploads, or give --allow-missing."
        )
    return build_model(federation.plan, merged, len(path_by_party)), list(path_by_party)


def _join(parties: Sequence[str]) -> str:
    return ", ".join(parties[:20]) + (" and others" if len(parties) > 20 else "")
