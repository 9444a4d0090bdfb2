"""Sample weights in a form whose sums do not depend on the order of addition."""

import numpy as np

_BITS = 44  # leaves 9 of float64's 53 bits for sums above min_samples, as negative weights need


def quantize_weights(weights: np.ndarray, min_samples: int) -> np.ndarray:
    """Round `weights` up to a multiple of about 2^-44 `min_samples`. Integers are unchanged.

    Sums of such multiples are exact, so chunks and threads cannot change which rows are core.
    Rounding up makes ten weights of 0.3 sum to 3, as they do in decimal.
    """
    quantum = 2.0 ** min(0, int(min_samples).bit_length() - _BITS)
    with np.errstate(over="ignore"):
        rounded = np.ceil(weights / quantum) * quantum
    return np.where(np.isfinite(rounded), rounded, weights)


def get_weight_threshold(min_samples: int, has_negative: bool) -> float:
    """The sum at which counting may stop. A negative weight could lower any sum again."""
    return np.inf if has_negative else float(min_samples)


def validate_nonzero_weights(has_nonzero: bool) -> None:
    if not has_nonzero:
        raise ValueError("Every sample_weight is zero. Give some rows a non-zero weight.")
