import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import make_blobs

from dask_dbscan import DRLSearch
from dask_dbscan._search.networks import limit_torch_threads
from training import pretrain


@pytest.mark.filterwarnings("ignore:The search found no")
def test_pretraining_writes_a_policy_that_searches_without_labels(tmp_path, monkeypatch):
    sizes = {"GRID_DATASETS": 3, "SCORE_EPOCHS": 32, "PROPOSAL_STEPS": 5}
    for name, value in (sizes | {"AGENT_DATASETS": 3, "WARM_UP_DATASETS": 2}).items():
        monkeypatch.setattr(pretrain, name, value)
    monkeypatch.setattr(pretrain, "ProcessPoolExecutor", ThreadPoolExecutor)
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    path = tmp_path / "policy.npz"
    monkeypatch.setattr(sys, "argv", ["pretrain", f"--output={path}", f"--cache={tmp_path}"])
    with limit_torch_threads():
        pretrain.main()
    with np.load(path) as actual, np.load(pretrain.PRETRAINED_PATH) as expected:
        assert set(actual) == set(expected)
        assert all(np.isfinite(array).all() for array in actual.values())
    X, _ = make_blobs(200, random_state=0)
    assert DRLSearch(policy=path, max_rounds=6).fit(X).history_["score"].between(0, 1).all()
