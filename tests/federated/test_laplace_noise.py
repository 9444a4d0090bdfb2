from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from dask_dbscan._kernels.laplace import sample_laplace
from dask_dbscan.federated._denoise import CountNoise
from dask_dbscan.federated._noise import MIN_RATE, NoiseKey, _round_rate, add_laplace_noise


def sample_noise(rate, n, seed=0):
    return add_laplace_noise(np.zeros(n, np.int64), rate, NoiseKey.generate(seed))


@pytest.mark.parametrize("rate", [1.0, 0.1, Fraction(1, 3), 0.9375, 2.5, 7.0, 1e-3, 1e-9, MIN_RATE])
def test_samples_follow_discrete_laplace_distribution(rate):
    noise, reference = sample_noise(rate, 300_000), stats.dlaplace(float(rate))
    edges = np.unique(np.r_[-1, 0, reference.ppf([1e-4, *np.linspace(0.01, 0.99, 40), 1 - 1e-4])])
    edges = edges[np.minimum(reference.cdf(edges), reference.sf(edges)) > 3e-5]
    observed = np.bincount(np.searchsorted(edges, noise), minlength=len(edges) + 1)
    expected = np.diff(np.r_[0, reference.cdf(edges), 1]) * len(noise)
    assert stats.chisquare(observed, expected).pvalue > 1e-3


def test_samples_at_small_rate_are_uniform_modulo_256():
    """Floating-point samplers leave gaps in their low digits, which reveal the true value."""
    assert stats.chisquare(np.bincount(sample_noise(1e-12, 100_000) % 256)).pvalue > 1e-3


def test_samples_are_uncorrelated_within_and_across_blocks():
    noise = sample_noise(0.5, 200_000)
    for lag in (1, 2, 1 << 16):
        assert abs(np.corrcoef(noise[lag:], noise[:-lag])[0, 1]) < 0.01


def test_short_stream_is_reported_and_never_changes_samples():
    stream = np.random.default_rng(0).integers(256, size=1500, dtype=np.uint8)
    expected, actual = np.empty(20, np.int64), np.empty(20, np.int64)
    assert sample_laplace(stream, 5, 4, expected)
    outcomes = [
        sample_laplace(stream[:length], 5, 4, actual)
        and (actual.tolist() == expected.tolist() or None)
        for length in range(len(stream))
    ]
    assert None not in outcomes
    assert outcomes == sorted(outcomes) and not outcomes[20] and outcomes[-1]


def test_rate_is_rounded_down():
    for rate in map(Fraction, 10 ** np.random.default_rng(0).uniform(-7, 6, 200)):
        numerator, bits = _round_rate(rate)
        assert rate * (1 - Fraction(1, 10**8)) < Fraction(numerator, 1 << bits) <= rate


def test_key_repeats_noise_only_for_equal_values():
    key, values = NoiseKey.generate(), np.arange(1000)
    released = add_laplace_noise(values, 0.1, key)
    assert (add_laplace_noise(values, 0.1, key) == released).all()
    changed = values + (values == 0)
    assert np.mean(add_laplace_noise(changed, 0.1, key) - changed == released - values) < 0.1


def test_key_is_random_by_default_and_not_printed():
    first, second = NoiseKey.generate(), NoiseKey.generate()
    assert first != second and NoiseKey.generate(1) == NoiseKey.generate(1) != NoiseKey.generate(2)
    assert repr(first) == "NoiseKey()"


@pytest.mark.parametrize(("rate", "sample_count"), [(1.0, 1), (1.0, 10), (0.3, 50), (0.001, 4)])
def test_count_noise_matches_sums_of_samples(rate, sample_count):
    sums = sample_noise(rate, 20_000 * sample_count).reshape(sample_count, -1).sum(axis=0)
    noise = CountNoise(rate, sample_count)
    assert noise.std == pytest.approx(sums.std(), rel=0.03)
    for count in np.ceil(noise.std * np.array([0.5, 2])):
        assert noise.get_tail_probability(count) == pytest.approx(np.mean(sums >= count), rel=0.15)
    assert noise.estimate_signal(sums) < 0
