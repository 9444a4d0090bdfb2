"""Noise keys, and their expansion to discrete Laplace noise."""

import hashlib
import math
import secrets
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from dask_dbscan._kernels.laplace import sample_laplace

MIN_RATE = 2.0**-44  # smaller rates cannot be sampled in 64-bit integers
BLOCK_SIZE = 1 << 16  # samples per derived key


@dataclass(frozen=True)
class NoiseKey:
    """A secret that SHAKE-256 expands to noise. It is never printed, stored or uploaded."""

    secret: bytes = field(repr=False)

    @classmethod
    def generate(cls, seed: int | None = None) -> NoiseKey:
        """Generate a key from the system's entropy or, for tests, from `seed`."""
        return cls(secrets.token_bytes(32) if seed is None else b"").derive(str(seed))

    def derive(self, context: str | np.ndarray) -> NoiseKey:
        """Derive an independent key for one client, round or vector of true values."""
        digest = hashlib.sha256(context.encode() if isinstance(context, str) else context.tobytes())
        return NoiseKey(hashlib.shake_256(self.secret + digest.digest()).digest(32))


def add_laplace_noise(values: np.ndarray, rate: float | Fraction, key: NoiseKey) -> np.ndarray:
    """Add noise with P(z) proportional to exp(-rate |z|) to a vector of integers.

    The key is bound to `values` and `rate`. A retried task releases the same result, and one with
    changed input draws independent noise: equal noise would cancel in the difference.
    """
    values = np.asarray(values, np.int64)
    key = key.derive(values).derive(f"rate {Fraction(rate)}")
    numerator, bits = _round_rate(Fraction(rate))
    noise = np.empty(len(values), np.int64)
    for start in range(0, len(noise), BLOCK_SIZE):
        block = noise[start : start + BLOCK_SIZE]
        shake = hashlib.shake_256(key.derive(f"block {start}").secret)
        length = 64 + len(block) * (8 + min(bits, 10))  # nearly always sufficient
        # A shorter digest is a prefix of a longer one, so restarting does not bias the samples.
        while not sample_laplace(np.frombuffer(shake.digest(length), "u1"), numerator, bits, block):
            length *= 2
    return values + noise


def _round_rate(rate: Fraction) -> tuple[int, int]:
    """Round `rate` down, which increases the noise, to numerator / 2**bits."""
    rate = min(rate, Fraction(1 << 20))
    bits = min(54, max(0, 30 - math.floor(math.log2(rate))))
    rounded = Fraction(math.floor(rate * (1 << bits)), 1 << bits)
    return rounded.numerator, rounded.denominator.bit_length() - 1
