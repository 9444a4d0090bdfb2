"""Write the fixtures of test_released_pickles.py with a released version of the package.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/persistence/write_fixtures.py fixtures
    tar -C fixtures -cf - . | xz -9e > tests/persistence/released_pickles.tar.xz

Run the first two commands for each release: 2e8c980 is 0.1.0 and 4a56dc2 is 0.2.0. Add new
releases to the archive, but never regenerate the files of an existing one.
"""

import pickle
import sys
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from scipy.spatial.distance import cdist, cityblock

import dask_dbscan
from dask_dbscan import DBSCAN, KDDBSCAN, AdaptiveDBSCAN, DRLSearch, FederatedDBSCAN


def make_rows(seed, n_rows=120):
    rng = np.random.default_rng(seed)
    classes = np.arange(n_rows) % 3
    rows = np.array([[2, 8], [8, 7], [5, 2]])[classes] + rng.normal(0, 0.4, (n_rows, 2))
    rows[-6:], classes[-6:] = rng.uniform(0, 10, (6, 2)), -1
    return rows.round(2), classes


X, CLASSES = make_rows(0)
QUERIES = make_rows(1, 40)[0]


def chunk_rows(rows):
    return da.from_array(rows, chunks=(50, -1))


def make_frame(rows, columns=("x", "y")):
    return pd.DataFrame(rows, columns=list(columns), index=np.arange(len(rows)) + 1000)


def make_coordinates(rows, columns):
    """Both columns are valid latitudes, so the releases accepted either order."""
    return make_frame(rows + np.array([5, 60]), columns)


def generate_neighbor_cases():
    """Yield (name, estimator, queries). The queries of an unfitted estimator are None."""
    for name, eps, parameters in [
        ("euclidean", 0.4, {}),
        ("manhattan", 0.5, {"metric": "manhattan"}),
        ("chebyshev", 0.3, {"metric": "chebyshev"}),
        ("minkowski", 0.4, {"metric": "minkowski", "p": 3}),
        ("weighted", 0.5, {"metric": "minkowski", "metric_params": {"w": np.array([1.0, 2.0])}}),
        ("sqeuclidean", 0.16, {"metric": "sqeuclidean"}),
        ("cosine", 1e-4, {"metric": "cosine"}),
        ("great_circle", 45_000, {"metric": "great_circle"}),
        ("mahalanobis", 0.5, {"metric": "mahalanobis", "metric_params": {"VI": np.diag([1.0, 2])}}),
        ("nan_euclidean", 0.4, {"metric": "nan_euclidean"}),
        ("callable", 0.5, {"metric": cityblock}),
    ]:
        yield f"dbscan_{name}", DBSCAN(eps, **parameters).fit(X), QUERIES
        yield f"kddbscan_{name}", KDDBSCAN(8, **parameters).fit(X), QUERIES

    for prefix, build in [
        ("dbscan", lambda eps=0.4, **parameters: DBSCAN(eps, **parameters)),
        ("kddbscan", lambda eps=None, **parameters: KDDBSCAN(8, alpha=2.5, **parameters)),
    ]:
        yield f"{prefix}_unfitted", build(metric="manhattan", n_jobs=1), None
        yield f"{prefix}_float32", build().fit(X.astype(np.float32)), QUERIES
        yield f"{prefix}_dask_array", build().fit(chunk_rows(X)), QUERIES
        yield f"{prefix}_tiled", build(tile_rows=50).fit(chunk_rows(X)), QUERIES
        yield f"{prefix}_frame", build().fit(make_frame(X)), make_frame(QUERIES)
        dask_frame = dd.from_pandas(make_frame(X), 3)
        yield f"{prefix}_dask_frame", build().fit(dask_frame), make_frame(QUERIES)
        sparse_rows, sparse_queries = (
            scipy.sparse.csr_array(np.pad(rows, [(0, 0), (0, 38)])) for rows in (X, QUERIES)
        )
        yield f"{prefix}_sparse", build().fit(sparse_rows), sparse_queries
        estimator = build(0.007, metric="haversine").fit(np.radians(X))
        yield f"{prefix}_haversine", estimator, np.radians(QUERIES)
        for columns in (("lat", "lon"), ("lon", "lat")):
            estimator = build(40_000, metric="great_circle").fit(make_coordinates(X, columns))
            yield f"{prefix}_{'_'.join(columns)}", estimator, make_coordinates(QUERIES, columns)
        estimator = build(metric="precomputed").fit(cdist(X, X))
        yield f"{prefix}_precomputed", estimator, cdist(QUERIES, X)

    estimator = DBSCAN(0.4, metric="precomputed").fit(chunk_rows(cdist(X, X)))
    yield "dbscan_precomputed_dask", estimator, cdist(QUERIES, X)
    graph, query_graph = (
        scipy.sparse.csr_array(np.where(distances < 0.6, distances, 0))
        for distances in (cdist(X, X), cdist(QUERIES, X))
    )
    yield "dbscan_precomputed_sparse", DBSCAN(0.4, metric="precomputed").fit(graph), query_graph
    yield "dbscan_only_noise", DBSCAN(1e-6).fit(X), QUERIES
    yield "dbscan_sample_weight", DBSCAN(0.4).fit(X, sample_weight=CLASSES + 1), QUERIES
    estimator = DBSCAN(0.4).fit(X).set_params(eps=3.0, metric="chebyshev")
    yield "dbscan_set_params_after_fit", estimator, QUERIES


def generate_adaptive_cases():
    yield "adaptive_unfitted", AdaptiveDBSCAN(3), None
    yield "adaptive_array", AdaptiveDBSCAN(random_state=0).fit(X), None
    yield "adaptive_frame", AdaptiveDBSCAN(3, random_state=0).fit(make_frame(X)), None
    yield "adaptive_dask_array", AdaptiveDBSCAN(3, random_state=0).fit(chunk_rows(X)), None
    dask_frame = dd.from_pandas(make_frame(X), 3)
    yield "adaptive_dask_frame", AdaptiveDBSCAN(3, random_state=0).fit(dask_frame), None


def generate_federated_cases():
    def build(**parameters):
        defaults = {"privacy_budget": 5.0, "bounds": (0, 10), "expected_rows": 900}
        return FederatedDBSCAN(3, random_state=0, **defaults | parameters)

    rows = make_rows(2, 900)[0]
    clients = np.array_split(rows, 3)
    yield "federated_unfitted", build(local=KDDBSCAN(7)), None
    for aggregator in ("kmeans", "density_peaks", "connect"):
        yield f"federated_private_{aggregator}", build(aggregator=aggregator).fit(clients), QUERIES
        estimator = build(aggregator=aggregator, privacy_budget=None).fit(clients)
        yield f"federated_nonprivate_{aggregator}", estimator, QUERIES
    yield "federated_rows", build(mechanism="rows", privacy_budget=80.0).fit(clients), QUERIES
    yield "federated_local", build(local=DBSCAN(0.5), noise_seed=0).fit(clients), QUERIES
    yield "federated_frame", build().fit(make_frame(rows)), make_frame(QUERIES)
    dask_array, dask_frame = da.from_array(rows, (300, 2)), dd.from_pandas(make_frame(rows), 3)
    yield "federated_connect_dask_array", build(aggregator="connect").fit(dask_array), QUERIES
    for name, budget in (("private", 5.0), ("nonprivate", None)):
        yield f"federated_{name}_dask_array", build(privacy_budget=budget).fit(dask_array), QUERIES
        estimator = build(privacy_budget=budget).fit(dask_frame)
        yield f"federated_{name}_dask_frame", estimator, make_frame(QUERIES)


def truncate_tensors(tensors):
    """Keep one mantissa bit of each value, so that the archive compresses."""
    for tensor in tensors:
        tensor.data.view(torch.int32).bitwise_and_(-(1 << 22))


def truncate_training_state(policy):
    for owner in (policy, *policy.agents):
        for name, value in vars(owner).items():
            if name == "target":
                truncate_tensors(value.parameters())
            elif isinstance(value, torch.optim.Optimizer):
                for state in value.state.values():
                    truncate_tensors([state["exp_avg"], state["exp_avg_sq"]])


def generate_search_cases():
    def build(estimator=None, **parameters):
        return DRLSearch(estimator, max_rounds=6, random_state=0, **parameters)

    yield "search_unfitted", build(KDDBSCAN(metric="manhattan")), None
    yield "search_dbscan", build().fit(make_frame(X)), make_frame(QUERIES)
    yield "search_kddbscan", build(KDDBSCAN()).fit(X), QUERIES
    yield "search_dask_array", build().fit(chunk_rows(X)), QUERIES
    estimator = build(space="paper", policy=None).fit(X, CLASSES)
    truncate_tensors(estimator._policy._networks().parameters())
    truncate_training_state(estimator._policy)
    yield "search_paper", estimator, QUERIES
    estimator = build().partial_fit(X, CLASSES).partial_fit(*make_rows(3))
    truncate_training_state(estimator._policy)
    yield "search_partial_fit", estimator, QUERIES


def get_fitted_attributes(estimator):
    """Return the public fitted attributes as NumPy, SciPy and built-in values."""
    attributes = {}
    for name, value in vars(estimator).items():
        if not name.endswith("_"):
            continue
        if name == "best_estimator_":
            value = get_fitted_attributes(value)
        elif name == "history_":
            value = value.to_dict("list")
        elif dask.is_dask_collection(value):
            value = value.compute()
        attributes[name] = value.to_numpy() if isinstance(value, pd.Series) else value
    return attributes


def write_case(path, estimator, queries):
    path.with_suffix(".pickle").write_bytes(pickle.dumps(estimator))
    expected = {
        "class_name": type(estimator).__name__,
        "parameters": {
            name: type(value).__name__ if hasattr(value, "get_params") else value
            for name, value in estimator.get_params().items()
        },
        "attributes": get_fitted_attributes(pickle.loads(pickle.dumps(estimator))),
        "queries": queries,
        "predictions": None if queries is None else np.asarray(estimator.predict(queries)),
    }
    if isinstance(queries, pd.DataFrame):  # keeps this file independent of pandas' pickle format
        expected |= {"queries": queries.to_numpy(), "query_columns": list(queries)}
    path.with_suffix(".expected").write_bytes(pickle.dumps(expected))
    if hasattr(estimator, "best_params_"):
        estimator.save_policy(path.with_suffix(".npz"))
    if path.name in ("dbscan_tiled", "federated_private_connect", "search_dbscan"):
        joblib.dump(estimator, path.with_suffix(".joblib"))
    if path.name in ("dbscan_cosine", "federated_private_connect"):
        path.with_suffix(".protocol0").write_bytes(pickle.dumps(estimator, protocol=0))


if __name__ == "__main__":
    directory = Path(sys.argv[1], dask_dbscan.__version__)
    directory.mkdir(parents=True, exist_ok=True)
    for generate_cases in (
        generate_neighbor_cases,
        generate_adaptive_cases,
        generate_federated_cases,
        generate_search_cases,
    ):
        for name, estimator, queries in generate_cases():
            write_case(directory / name, estimator, queries)
