"""Audits on neighboring data sets, and a recording of the results that leave clients."""

import logging
import pickle
import traceback

import cloudpickle
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from scipy import stats

from dask_dbscan import AdaptiveDBSCAN, FederatedDBSCAN
from dask_dbscan.federated._client import (
    make_upload,
    privatize_row_count,
    privatize_rows,
    summarize_rows,
)
from dask_dbscan.federated._model import Model
from dask_dbscan.federated._noise import NoiseKey, add_laplace_noise
from dask_dbscan.federated._plan import Plan
from dask_dbscan.federated._settings import Settings

BOUNDS = np.array([[0.0, 0.0], [10.0, 10.0]])
NEAR, FAR = np.array([[0.0, 0.0]]), np.array([[10.0, 10.0]])


def estimate_min_loss(event, first, second, trials=1500):
    """A lower bound on epsilon, at 99.9% confidence, from how often each input shows `event`."""
    event_counts = [
        sum(bool(event(rows, NoiseKey.generate(2 * trial + side))) for trial in range(trials))
        for side, rows in enumerate([first, second])
    ]
    likely, unlikely = (stats.binomtest(k, trials).proportion_ci(0.999) for k in event_counts)
    return np.log(likely.low / unlikely.high)


def estimate_row_mechanism_loss(settings):
    plan = Plan.create(settings, 1, None)

    def is_at_far_corner(rows, key):
        return (make_upload(plan, summarize_rows(plan, rows), key).positions >= 10).all()

    return estimate_min_loss(is_at_far_corner, FAR, NEAR)


def test_audit_of_counts_is_nearly_tight():
    plan = Plan.create(Settings(2, 2, 1.0, BOUNDS), 3, 100)

    def is_corner_positive(rows, key):
        return make_upload(plan, summarize_rows(plan, rows), key)[-1] >= 1

    assert 0.7 < estimate_min_loss(is_corner_positive, np.vstack([NEAR, FAR]), NEAR) <= 1
    assert 0.7 < estimate_min_loss(is_corner_positive, FAR * 1e9, NEAR[:0]) <= 1  # clipped; no rows


def test_audit_of_row_count_is_nearly_tight():
    assert 0.7 < estimate_min_loss(lambda n, key: privatize_row_count(n, 1.0, key) >= 1, 1, 0) <= 1


def test_audit_accepts_calibrated_row_noise():
    settings = Settings(2, 2, 1.0, BOUNDS, mechanism="rows")
    assert 0.4 < estimate_row_mechanism_loss(settings) <= settings.privacy_loss == 1


def test_audit_detects_loss_of_paper_calibration():
    settings = Settings(2, 2, 1.0, BOUNDS, mechanism="rows", sensitivity=1)
    assert 3 < estimate_row_mechanism_loss(settings) <= settings.privacy_loss == 20


def test_row_noise_has_stated_scale_and_hides_order():
    settings = Settings(
        2, 2, 2.0, np.array([[0.0, 0.0], [10, 1000]]), mechanism="rows", sensitivity=6
    )
    rows = np.column_stack([np.full(20_000, 5.0), np.repeat([1000.0, 0.0], 10_000)])
    noisy = privatize_rows(settings, rows, NoiseKey.generate(0))
    assert stats.kstest(noisy[:, 0], stats.laplace(5, 3).cdf).pvalue > 1e-3
    assert (np.diff(noisy[:, 1]) >= 0).all()


def make_rows(n=3000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(np.array([[2, 2], [7, 7]])[rng.integers(2, size=n)], 0.5)


class ResultRecorder(Callback):
    """Records the result of every task that takes raw rows and returns anything else."""

    def __init__(self):
        super().__init__()
        self.uploads, self.raw = {}, set()

    def _posttask(self, key, result, graph, state, worker):
        if isinstance(result, np.ndarray) and result.ndim == 2:
            self.raw.add(key)
        elif self.raw & state["dependencies"][key]:
            self.uploads[key] = result


def record_uploads(parts, **parameters):
    """Fit on chunks of unknown length. Return the estimator and the results that left them."""
    chunks = [
        dask.delayed(np.copy)(rows, dask_key_name=f"rows-{index}")
        for index, rows in enumerate(parts)
    ]
    X = da.concatenate(
        [da.from_delayed(chunk, (np.nan, 2), float) for chunk in chunks],
        allow_unknown_chunksizes=True,
    )
    with ResultRecorder() as recorder:
        model = FederatedDBSCAN(2, bounds=BOUNDS, random_state=0, **parameters).fit(X)
    return model, list(recorder.uploads.values())


def test_only_noisy_row_counts_and_cell_counts_leave_clients():
    parts = [*np.array_split(make_rows(30_000), 3), np.empty((0, 2))]
    _, uploads = record_uploads(parts, noise_seed=1)
    sizes = [item for item in uploads if isinstance(item, int)]
    counts = [item for item in uploads if isinstance(item, np.ndarray)]
    assert len(sizes) == len(counts) == 4 and len(uploads) == 8
    assert not {0, 10_000} & set(sizes)
    for upload in counts:  # the empty client's looks like the others'
        assert upload.dtype == np.int64 and upload.shape == counts[0].shape
        assert 0.15 < np.mean(upload < 0) < 0.3


@pytest.mark.parametrize("local", [None, AdaptiveDBSCAN()])
def test_uploads_depend_only_on_cell_counts(local):
    """Rows shuffled, and moved within their cells, give the same bytes under the same noise."""
    grid = Plan.create(Settings(2, 2, 1.0, BOUNDS, local=local), 3, 3000).grid
    parts, rng = np.array_split(make_rows(), 3), np.random.default_rng(0)
    moved = [
        grid.get_centers(rng.permutation(grid.find_cells(rows)))
        + rng.uniform(-0.4, 0.4, rows.shape) * (grid.high - grid.low) / grid.shape
        for rows in parts
    ]
    records = [
        sorted(
            map(
                pickle.dumps, record_uploads(rows, local=local, expected_rows=3000, noise_seed=1)[1]
            )
        )
        for rows in (parts, moved)
    ]
    assert len(records[0]) == 3 and records[0] == records[1]


def test_clients_with_equal_rows_get_different_noise():
    first, second = record_uploads([make_rows()] * 2, expected_rows=6000)[1]
    assert np.mean(first == second) < 0.5


@pytest.mark.parametrize("n_rows", [300, 100_000])
def test_round_budgets_sum_to_privacy_budget(monkeypatch, n_rows):
    rates = []
    monkeypatch.setattr(
        "dask_dbscan.federated._client.add_laplace_noise",
        lambda *a: rates.append(a[1]) or add_laplace_noise(*a),
    )
    model = FederatedDBSCAN(2, privacy_budget=0.7, bounds=BOUNDS).fit(make_rows(n_rows))
    assert len(rates) > 1 and sum(rates) == pytest.approx(0.7) and model.privacy_spent_ == 0.7


@pytest.mark.parametrize(("mechanism", "budget"), [("counts", 1), ("rows", 16)])
def test_only_noise_seed_makes_noise_repeatable(mechanism, budget):
    def fit(**seeds):
        model = FederatedDBSCAN(
            2, privacy_budget=budget, bounds=BOUNDS, mechanism=mechanism, **seeds
        )
        return model.fit(np.array_split(make_rows(600), 3))

    first, second = fit(random_state=0), fit(random_state=0)
    assert (first.cluster_centers_ != second.cluster_centers_).any()
    assert first.privacy_spent_ == budget
    first, second = fit(random_state=0, noise_seed=0), fit(random_state=0, noise_seed=0)
    assert first.cluster_centers_ == pytest.approx(second.cluster_centers_, abs=1e-12)
    assert first.privacy_spent_ == np.inf


@pytest.mark.parametrize(("mechanism", "budget"), [("counts", 1), ("rows", 16)])
def test_graph_computed_twice_releases_equal_results(mechanism, budget):
    def compute_twice(graph, keys, **options):
        results = [pickle.dumps(dask.get(graph, keys)) for _ in range(2)]
        runs.append(results[0] == results[1])
        return pickle.loads(results[0])

    runs = []
    X = dd.from_pandas(pd.DataFrame(make_rows(900), columns=["a", "b"]), 3)
    with dask.config.set(scheduler=compute_twice):
        FederatedDBSCAN(2, privacy_budget=budget, bounds=BOUNDS, mechanism=mechanism).fit(X)
    assert runs and all(runs)


def test_row_noise_is_independent_of_row_order():
    settings, key = Settings(2, 2, 8.0, BOUNDS, mechanism="rows"), NoiseKey.generate()
    first, second = (
        privatize_rows(settings, rows, key) for rows in (make_rows(), make_rows()[::-1])
    )
    assert (first == second).all()


def test_removing_row_from_positional_chunks_changes_one_count(monkeypatch):
    def get_merged_upload(rows):
        FederatedDBSCAN(2, bounds=BOUNDS, expected_rows=1e6).fit(da.from_array(rows, (1001, 2)))
        return uploads[-1]

    uploads = []
    monkeypatch.setattr(
        "dask_dbscan.federated._client.add_laplace_noise", lambda values, *_: values
    )
    monkeypatch.setattr(
        "dask_dbscan.federated._estimator.build_model",
        lambda plan, upload, n: uploads.append(upload) or Model(NEAR),
    )
    assert np.abs(get_merged_upload(make_rows()) - get_merged_upload(make_rows()[1:])).sum() == 1


@pytest.mark.parametrize("wrap", [np.asarray, da.from_array])
def test_pickle_of_private_fit_has_no_rows_or_labels(wrap):
    rows = make_rows()
    model = FederatedDBSCAN(2, bounds=BOUNDS).fit(wrap(rows))
    saved = cloudpickle.dumps(model)
    assert len(saved) < 2000 and rows[0].tobytes() not in saved
    assert (pickle.loads(saved).predict(rows) == np.asarray(model.labels_)).all()

    model.set_params(privacy_budget=None).fit(wrap(rows))
    assert (pickle.loads(pickle.dumps(model)).labels_ == np.asarray(model.labels_)).all()


def test_labels_and_pickle_contain_no_key(monkeypatch):
    key = NoiseKey.generate()
    monkeypatch.setattr(NoiseKey, "generate", lambda seed: key)
    model = FederatedDBSCAN(2, bounds=BOUNDS).fit(da.from_array(make_rows(), chunks=(1000, 2)))
    monkeypatch.setattr(NoiseKey, "derive", lambda *_: pytest.fail("noise was drawn again"))
    assert (model.labels_.compute() == model.labels_.compute()).all()
    saved = cloudpickle.dumps(model)
    assert key.secret not in saved and b"NoiseKey" not in saved


def test_client_error_and_logs_contain_no_value_index_or_count(client, caplog):
    frame = pd.DataFrame({"age": np.full(4321, 7.654321), "dose": 1.0})
    frame.loc[3987, "dose"] = np.nan
    X = dd.from_pandas(frame, 1)
    with caplog.at_level(logging.INFO), pytest.raises(ValueError, match=r"'dose'.*NaN") as caught:
        FederatedDBSCAN(2, bounds=BOUNDS, expected_rows=5000).fit(X)
    logs = [line for lines in client.get_worker_logs().values() for _, line in lines]
    assert any("dose" in line for line in logs)
    messages = "\n".join([*traceback.format_exception(caught.value), caplog.text, *logs])
    for private in ("7.654", " 3987", " 4321", "(4321", "NoiseKey(secret"):
        assert private not in messages
