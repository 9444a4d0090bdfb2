"""Thresholds that separate signal from noise in counts. Post-processing spends no budget."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

NOISE_PENALTY = 8  # noise is uniform over the bounds, so it biases a center more than rows do


@dataclass(frozen=True)
class CountNoise:
    """The sum of `sample_count` discrete Laplace samples, which is zero if there are none."""

    rate: float
    sample_count: int

    @property
    def std(self) -> float:
        return math.sqrt(2 * self.sample_count * math.exp(-self.rate)) / -math.expm1(-self.rate)

    @cached_property
    def _distribution(self) -> tuple[np.ndarray, np.ndarray]:
        """The positive values of the noise, and their probabilities."""
        # At small rates only the scale changes, so the table is computed at a bounded resolution.
        rate = max(self.rate, 0.05)
        size = 64 + 60 * math.ceil(CountNoise(rate, self.sample_count).std)
        decay, angles = math.exp(-rate), np.linspace(0, math.pi, size + 1)
        spectrum = (1 - decay) ** 2 / (1 - 2 * decay * np.cos(angles) + decay**2)
        pmf = np.fft.irfft(spectrum**self.sample_count)[1:size]
        return np.arange(1, size) * (rate / self.rate), np.where(pmf > 1e-15, pmf, 0.0)

    def get_tail_probability(self, count: float) -> float:
        """Return the probability that an empty cell has at least `count` > 0."""
        values, pmf = self._distribution
        return float(pmf[values >= count].sum())

    def find_threshold(self, counts: np.ndarray) -> float:
        """Find the threshold that minimizes the dropped mass plus the penalized retained noise."""
        values, pmf = self._distribution
        retained_noise = len(counts) * np.cumsum((values * pmf)[::-1])[::-1]
        sorted_counts = np.sort(counts[counts > 0])
        dropped = np.concatenate([[0], sorted_counts.cumsum()])[sorted_counts.searchsorted(values)]
        return float(values[np.argmin(dropped + NOISE_PENALTY * retained_noise)])

    def estimate_signal(self, counts: np.ndarray) -> float:
        """Return a lower confidence bound on the row count. It is negative for pure noise."""
        values, pmf = self._distribution
        estimates = []
        for floor in self.std * np.array([1.0, 2.0, 4.0, 8.0]):
            excess = np.maximum(values - floor, 0)
            mean, variance = len(counts) * pmf @ excess, len(counts) * pmf @ excess**2
            estimates.append(np.maximum(counts - floor, 0).sum() - mean - 4 * math.sqrt(variance))
        return float(max(estimates))
