"""Exact discrete Laplace samples from random bytes (Canonne, Kamath and Steinke, 2020).

All arithmetic is on integers, so the distribution has no rounding error. The Bernoulli samplers
take the `offset` of the next unread byte of `stream`, and return the sample and the new offset.
"""

import numpy as np

from dask_dbscan._kernels.jit import jit


@jit
def _sample_bernoulli(
    stream: np.ndarray, offset: int, numerator: int, denominator: int
) -> tuple[bool, int]:
    """True with probability numerator / denominator: compare base-256 digits until two differ."""
    while 0 < numerator < denominator:
        if offset >= len(stream):
            return False, offset + 1
        numerator = (numerator << 8) - stream[offset] * denominator
        offset += 1
    return numerator > 0, offset


@jit
def _sample_bernoulli_exp(
    stream: np.ndarray, offset: int, numerator: int, denominator: int
) -> tuple[bool, int]:
    """True with probability exp(-numerator / denominator), for a fraction in [0, 1]."""
    k = 1
    while True:
        success, offset = _sample_bernoulli(stream, offset, numerator, denominator)
        if success:
            success, offset = _sample_bernoulli(stream, offset, 1, k)
        if not success:
            return k % 2 == 1, offset
        k += 1


@jit
def sample_laplace(stream: np.ndarray, numerator: int, bits: int, out: np.ndarray) -> bool:
    """Fill `out` with samples of probability proportional to exp(-|z| numerator / 2**bits).

    `bits` is at most 54. Returns False if `stream` is too short; `out` is then invalid.
    """
    denominator = 1 << bits
    byte_count = bits // 8 + 1  # a uniform integer below the denominator, and a sign bit
    offset = sample_count = 0
    while sample_count < len(out):
        if offset + byte_count > len(stream):
            return False
        word = 0
        for byte in range(byte_count):
            word = word * 256 + stream[offset + byte]
        is_negative, fraction = word & 1, (word >> 1) & (denominator - 1)
        success, offset = _sample_bernoulli_exp(stream, offset + byte_count, fraction, denominator)
        if not success:
            continue
        integer_part = -1
        while success and offset <= len(stream):
            integer_part += 1
            success, offset = _sample_bernoulli_exp(stream, offset, 1, 1)
        # (integer_part * denominator + fraction) // numerator, without 64-bit overflow.
        magnitude = integer_part * (denominator // numerator)
        magnitude += (integer_part * (denominator % numerator) + fraction) // numerator
        if magnitude or not is_negative:  # reject -0, or zero would be twice as probable
            out[sample_count] = -magnitude if is_negative else magnitude
            sample_count += 1
    return offset <= len(stream)
