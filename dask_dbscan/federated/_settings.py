"""The validated parameters of a federation, and their privacy loss."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

import numpy as np

from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan._utils.validation import validate_integer, validate_positive
from dask_dbscan.federated._noise import MIN_RATE

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from dask_dbscan._estimators.adaptive import AdaptiveDBSCAN
    from dask_dbscan._estimators.dbscan import DBSCAN
    from dask_dbscan._estimators.kddbscan import KDDBSCAN

type Bounds = tuple[ArrayLike, ArrayLike] | np.ndarray
type LocalClusterer = AdaptiveDBSCAN | KDDBSCAN | DBSCAN

MECHANISMS = ("counts", "rows")
AGGREGATORS = ("kmeans", "density_peaks", "connect")
ROW_STEPS = 1 << 20  # mechanism="rows" quantizes each column's bounds to this many steps
ROW_NOISE_WARNING, ROW_NOISE_LIMIT = 1 / 8, 1 / 2  # noise scales, in widths of the bounds
MIN_BUDGET = 1e-10  # the fractions of it that are spent on row counts exceed MIN_RATE
MAX_CONNECT_COLUMNS = 5  # with more, an axis has too few cells to resolve a shape
MIN_EXTENT, MAX_MAGNITUDE = 1e-140, 1e140  # weighted sums of squares stay in float64's range


@dataclass(frozen=True, eq=False)
class Settings:
    """The parameters of FederatedDBSCAN. `bounds` is the result of `validate_bounds`."""

    n_features: int
    n_clusters: int | None = None
    privacy_budget: float | None = 1.0
    bounds: np.ndarray | None = None
    mechanism: str = "counts"
    aggregator: str = "kmeans"
    local: LocalClusterer | None = None
    sensitivity: float | None = None
    seed: int = 0  # public: it seeds k-means and projections, never the noise

    def __post_init__(self) -> None:
        for name, choices in (("mechanism", MECHANISMS), ("aggregator", AGGREGATORS)):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} must be one of {choices}; got {getattr(self, name)!r}.")
        if self.n_clusters is not None:
            validate_integer("n_clusters", self.n_clusters, 1)
        if self.local is not None and not hasattr(self.local, "get_params"):
            raise ValueError("local must be an AdaptiveDBSCAN, a KDDBSCAN, a DBSCAN or None.")
        if self.privacy_budget is not None:
            validate_positive("privacy_budget", self.privacy_budget)
            object.__setattr__(self, "privacy_budget", float(self.privacy_budget))
            self._validate_privacy(self.privacy_budget)
        if self.aggregator != "connect" and self.n_clusters is None:
            raise ValueError(
                f"aggregator={self.aggregator!r} needs n_clusters. "
                "Set it, or use aggregator='connect', which finds the number of clusters."
            )
        if self.aggregator == "connect" and self.n_features > MAX_CONNECT_COLUMNS:
            raise ValueError(
                f"aggregator='connect' takes at most {MAX_CONNECT_COLUMNS} columns; got "
                f"{self.n_features}. Select fewer columns, or use aggregator='kmeans'."
            )

    def _validate_privacy(self, budget: float) -> None:
        if budget < MIN_BUDGET:
            raise ValueError(f"privacy_budget must be at least {MIN_BUDGET}; got {budget!r}.")
        if self.bounds is None:
            raise ValueError(
                "A private fit needs bounds=(low, high), each a number or one value per column. "
                "Use public knowledge, such as 0 to 120 for an age, never the range of the rows. "
                "Rows outside are clipped. privacy_budget=None needs no bounds and is not private."
            )
        if self.sensitivity is not None:
            validate_positive("sensitivity", self.sensitivity)
            if self.mechanism != "rows":
                raise ValueError("sensitivity applies to mechanism='rows' only. Omit it.")
        if self.adds_row_noise and any(0 < rate < MIN_RATE for rate in self.get_row_rates()):
            raise ValueError(
                "The noise scale would exceed ten million times the width of a column's bounds. "
                "Scale the columns similarly, increase privacy_budget, or use mechanism='counts'."
            )

    def validate_row_noise(self) -> None:
        """Reject, before any budget is spent, row noise that would make the centers arbitrary."""
        if not self.adds_row_noise or (budget := self.privacy_budget) is None:
            return
        scale = 1 / float(max(self.get_row_rates()) * ROW_STEPS)  # in widths of the widest column
        message = (
            f"At privacy_budget={budget:g}, mechanism='rows' moves each row by {scale:.0%} of the "
            "bounds' width on average, which hides clusters. Use mechanism='counts', which is "
            f"accurate here, or a budget of {budget * scale / ROW_NOISE_WARNING:.3g} or more."
        )
        if scale > ROW_NOISE_LIMIT and self.sensitivity is None:  # setting it allows experiments
            raise ValueError(message)
        if scale > ROW_NOISE_WARNING:
            warn_caller(message)

    @property
    def adds_count_noise(self) -> bool:
        return self.privacy_budget is not None and self.mechanism == "counts"

    @property
    def adds_row_noise(self) -> bool:
        return self.privacy_budget is not None and self.mechanism == "rows"

    @property
    def needs_grid(self) -> bool:
        return self.adds_count_noise or self.aggregator == "connect"

    def get_row_rates(self) -> list[Fraction]:
        """For mechanism="rows", return the privacy loss of one step in each column."""
        assert self.bounds is not None and self.privacy_budget is not None
        widths = [Fraction(width) for width in self.bounds[1] - self.bounds[0]]
        sensitivity = sum(widths) if self.sensitivity is None else Fraction(float(self.sensitivity))
        return [width / ROW_STEPS * Fraction(self.privacy_budget) / sensitivity for width in widths]

    @property
    def privacy_loss(self) -> float:
        """The true epsilon of one upload, which `sensitivity` can make differ from the budget."""
        if self.adds_row_noise:
            return float(sum(self.get_row_rates()) * ROW_STEPS)
        return self.privacy_budget or math.inf


def validate_bounds(bounds: Bounds | None, n_features: int) -> np.ndarray | None:
    """Return `bounds` as an array of shape (2, n_features)."""
    if bounds is None:
        return None
    try:
        low, high = (np.broadcast_to(np.asarray(side, np.float64), n_features) for side in bounds)
    except TypeError, ValueError, OverflowError:
        raise ValueError(
            f"bounds must be (low, high), each a number or {n_features} values, one per column."
        ) from None
    magnitudes = np.abs([low, high]).max(axis=0)
    if not magnitudes.max() < MAX_MAGNITUDE:
        raise ValueError(f"bounds must be finite and within {MAX_MAGNITUDE}. Rescale the columns.")
    if ((magnitudes > 2**53) & (np.abs(high - low) < ROW_STEPS * np.spacing(magnitudes))).any():
        raise ValueError(
            "float64 cannot resolve such narrow bounds above 2**53. Subtract an offset."
        )
    if (low > high).any() or (low == high).all():
        raise ValueError("bounds must be (low, high), with each column's low below its high.")
    if (high - low).max() < MIN_EXTENT:
        raise ValueError(f"bounds must be at least {MIN_EXTENT} wide. Rescale the columns.")
    return np.stack([low, high])
