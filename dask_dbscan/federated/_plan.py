"""The public parameters that all parties share before any upload. Nothing here reads rows."""

import math
from dataclasses import dataclass
from typing import Self

from dask_dbscan._utils.validation import validate_positive
from dask_dbscan.federated._denoise import CountNoise
from dask_dbscan.federated._grid import Grid
from dask_dbscan.federated._settings import Settings

LOCAL_CLUSTERING_ROWS = 250_000  # rows times budget at which a client's counts exceed its noise
MIN_ROWS_PER_STD = 5  # in a cluster, per standard deviation of a cell's noise


class TooFewRowsError(ValueError):
    """The rows are indistinguishable from the noise that the privacy budget requires."""


@dataclass(frozen=True, eq=False)
class Plan:
    """The settings, the grid and the upload type."""

    settings: Settings
    expected_rows: float | None
    grid: Grid | None
    clusters_locally: bool  # if False, clients upload all counts and the server sums them

    @classmethod
    def create(
        cls,
        settings: Settings,
        client_count: int,
        expected_rows: float | None,
        is_split_by_position: bool = False,
    ) -> Self:
        """Choose the grid and the upload type. Only a grid needs `expected_rows`.

        If `is_split_by_position`, removing one row moves others between clients. The sum of their
        counts still changes by 1, but their local core points could change arbitrarily.
        """
        if not settings.needs_grid:
            return cls(settings, expected_rows, None, clusters_locally=True)
        assert expected_rows is not None and settings.bounds is not None
        is_local = settings.local is not None
        if settings.adds_count_noise and settings.aggregator != "connect":
            signal = expected_rows * min(settings.privacy_loss, 1)
            is_local |= not is_split_by_position and signal >= LOCAL_CLUSTERING_ROWS * client_count
        # A column that is too narrow to be split adds no dimension, so it is excluded.
        for axis_count in range(settings.n_features, 0, -1):
            max_cells = _get_max_cells(settings, axis_count, client_count, expected_rows, is_local)
            grid = Grid.from_bounds(
                settings.bounds[0], settings.bounds[1], max_cells, settings.seed
            )
            if grid.projection is not None or sum(n > 1 for n in grid.shape) >= axis_count:
                break
        return cls(settings, expected_rows, grid, is_local)

    @property
    def max_points(self) -> int:
        """The maximum number of points in an upload, or in a merge of uploads."""
        return max(16_384, 64 * (self.settings.n_clusters or 0))


def get_count_noise(settings: Settings, client_count: int) -> CountNoise:
    """Return the noise in one cell of the sum of `client_count` uploads."""
    sample_count = client_count if settings.adds_count_noise else 0
    return CountNoise(settings.privacy_budget or 1.0, sample_count)


def get_min_rows(settings: Settings, client_count: int) -> int:
    """Return the row count below which noisy counts cannot resolve the clusters of any data."""
    noise_std = get_count_noise(settings, client_count).std
    return math.ceil(MIN_ROWS_PER_STD * noise_std * (settings.n_clusters or 2))


def validate_expected_rows(settings: Settings, client_count: int, expected_rows: float) -> None:
    """Reject a plan that must fail, before any budget is spent."""
    validate_positive("expected_rows", expected_rows)
    if expected_rows < (min_rows := get_min_rows(settings, client_count)):
        raise TooFewRowsError(
            f"Too few rows for the privacy budget: {client_count} clients at privacy_budget="
            f"{settings.privacy_budget:g} need at least {min_rows:,} rows in total; got "
            f"expected_rows={expected_rows:,.0f}. Use more rows or budget, or fewer clusters or "
            "clients."
        )


def _get_max_cells(
    settings: Settings, axis_count: int, client_count: int, row_count: float, is_local: bool
) -> float:
    """Choose the cell count: smaller cells have less quantization error but more relative noise.

    `exponent` balances the two errors. The factors were tuned on the data in docs/federated.md.
    """
    exponent = 2 * axis_count / (axis_count + 2)
    noise_std = get_count_noise(settings, client_count).std
    signal = row_count / math.hypot(noise_std, 1.0)  # the 1 accounts for sampling variance
    if settings.aggregator == "connect" and not (is_local and settings.adds_count_noise):
        return min((signal / 1.6) ** min(exponent, 1), 128.0**axis_count)
    if is_local:
        # Each client thresholds its own counts, in which sparse clusters must exceed the noise.
        client_signal = row_count / client_count / math.hypot(get_count_noise(settings, 1).std, 1.0)
        return min((signal / 3) ** exponent, max(4096, (client_signal / 32) ** exponent))
    signal /= 1.3 + 170 / (100 + signal)
    # With many columns, more than one split per column leaves about one row per occupied cell.
    cell_count = min(signal**exponent, max(1.3 * signal**1.25, 2**axis_count))
    # At a large budget, so few cells get nonzero noise that single rows are significant.
    return max(cell_count, 0.01 * row_count / max(noise_std**2, 1e-30))
