"""Stored policies. Release 0.1.0 wrote policy_format_1.npz, and 0.2.0 the other two fixtures."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import DBSCAN, DRLSearch
from dask_dbscan._search.evaluators import open_evaluator
from dask_dbscan._search.history import TrialHistory
from dask_dbscan._search.layers import SearchLayer
from dask_dbscan._search.neighbor_graph import build_graph
from dask_dbscan._search.serialization import PRETRAINED_PATH, load_policy, save_policy
from dask_dbscan._search.spaces import AdaptiveSpace
from dask_dbscan._search.trials import EvaluationContext
from dask_dbscan._utils.threads import SERIAL
from training.datasets import generate_drifting_stream

DIRECTORY = Path(__file__).parent
X, CLASSES = make_blobs(400, centers=[[0, 5], [9, 5], [0, 14], [9, 14]], random_state=0)
Y = np.where(np.arange(400) % 5 == 0, CLASSES, -1)


@pytest.mark.parametrize(
    ("case", "n_features", "decimals"), [("duplicates", 2, 1), ("five_columns", 5, 8)]
)
def test_policy_inputs_and_outputs_match_the_release(case, n_features, decimals):
    """The stored weights are valid only for these features, in this order and on this scale."""
    rng = np.random.RandomState(n_features)
    classes = rng.randint(12, size=600)
    centers, noise = rng.uniform(0, 30, (12, n_features)), rng.normal(size=(600, n_features))
    rows = (centers[classes] + noise * (0.3 + classes[:, None] / 12)).round(decimals)
    graph, policy = build_graph(rows, DBSCAN()), load_policy(PRETRAINED_PATH)
    context = EvaluationContext(graph, DBSCAN(), np.where(np.arange(600) % 5, -1, classes))
    with open_evaluator(context, SERIAL) as evaluator:
        history = TrialHistory(AdaptiveSpace(graph), policy, evaluator, 120)
        history.run_trials([(24, 4), (10, 2), (36, 8)], 0, 3)
    evaluation = history[24, 4].evaluation
    [observation] = SearchLayer(history, 1, (24, 4)).observe_positions([(24, 4)])
    actual = {
        "global_features": evaluation.state.global_features,
        "cluster_features": evaluation.state.cluster_features,
        "episode_features": np.delete(observation.state.global_features, range(6, 87)),
        "predictions": policy.predict_scores([evaluation])[0],
        "action_values": policy.agents[1].predict_values([observation.state])[0],
        "action_logits": policy.agents[1].predict_logits([observation.state])[0],
        "proposals": policy.proposal_model.propose_positions(history.trials)[:3],
    }
    assert actual["global_features"].shape == (81,)
    assert_array_equal(observation.state.global_features[6:87], actual["global_features"])
    expected = json.loads((DIRECTORY / "policy_features.json").read_text())[case]
    for name, values in actual.items():
        assert_allclose(values, expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("version", [1, 2])
def test_released_policy_file_loads_completely_and_searches(tmp_path, version):
    path = DIRECTORY / f"policy_format_{version}.npz"
    search = DRLSearch(policy=path, random_state=0).fit(X)
    assert adjusted_rand_score(CLASSES, search.labels_) > 0.95
    search.save_policy(tmp_path / "copy.npz")
    with np.load(path) as old, np.load(tmp_path / "copy.npz") as new:
        assert (old["format_version"], new["format_version"]) == (version, 2)
        for name in {*old, *new} - {"format_version"}:
            is_rescaled = version == 1 and "critic" in name and name.endswith("2")
            assert_array_equal(new[name], old[name] * (0.01 if is_rescaled else 1), strict=True)


def test_saved_or_pickled_policy_gives_the_same_search(tmp_path):
    trained = DRLSearch(policy=None, random_state=0).partial_fit(X, Y)
    trained.save_policy(tmp_path / "trained.policy")
    assert [path.name for path in tmp_path.iterdir()] == ["trained.policy"]
    loaded = DRLSearch(policy=tmp_path / "trained.policy", random_state=0).fit(X)
    for search in (pickle.loads(pickle.dumps(trained)), trained):
        pd.testing.assert_frame_equal(search.fit(X).history_, loaded.history_)


@pytest.mark.parametrize("options", [{}, {"policy": None}, {"policy": None, "space": "paper"}])
def test_unpickled_search_continues_training_identically(tmp_path, options):
    first, second = generate_drifting_stream(0, 2, 300)
    original = DRLSearch(max_rounds=12, random_state=0, **options).partial_fit(*first)
    for name, search in {
        "copy": pickle.loads(pickle.dumps(original)),
        "original": original,
    }.items():
        search.partial_fit(*second).save_policy(tmp_path / name)
    with np.load(tmp_path / "copy") as actual, np.load(tmp_path / "original") as expected:
        np.testing.assert_equal(dict(actual), dict(expected))


def test_failed_save_keeps_the_existing_policy_file(tmp_path, monkeypatch):
    def fail_writing(file, **arrays):
        file.write(b"partial")
        raise OSError("No space left on device")

    (tmp_path / "policy.npz").write_bytes(b"existing")
    monkeypatch.setattr(np, "savez", fail_writing)
    with pytest.raises(OSError, match="No space"):
        save_policy(load_policy(PRETRAINED_PATH), tmp_path / "policy.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"existing"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"format_version": 99}, "Upgrade dask_dbscan"),
        ({"format_version": 1}, "not a policy file"),
        ({"format_version": np.array([print], object)}, "not a policy file"),
        (dict(np.load(PRETRAINED_PATH)) | {"judge.head.bias2": np.zeros(1)}, "not a policy file"),
    ],
)
def test_invalid_policy_file_is_rejected(tmp_path, arrays, message):
    np.savez(tmp_path / "invalid.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        DRLSearch(policy=tmp_path / "invalid.npz").fit(X)
