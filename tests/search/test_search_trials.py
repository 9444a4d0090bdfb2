"""Trials against scikit-learn, and the agent and the spaces against the paper's equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import cluster as reference
from sklearn import metrics
from sklearn.datasets import make_blobs

from dask_dbscan import DBSCAN
from dask_dbscan._kernels.graph_cuts import cut_graph, find_density_modes, propagate_labels
from dask_dbscan._search.agent import Agent, Transition
from dask_dbscan._search.features import State
from dask_dbscan._search.neighbor_graph import build_graph
from dask_dbscan._search.networks import Encoder, collate_states, limit_torch_threads
from dask_dbscan._search.scores import compute_agreement
from dask_dbscan._search.search_loop import TRIAL_COST, compute_rewards
from dask_dbscan._search.spaces import AdaptiveSpace, PaperSpace
from dask_dbscan._search.trials import EvaluationContext

ESTIMATOR = DBSCAN(n_jobs=1)


def make_uneven_blobs(seed):
    """Two adjacent dense blobs, each larger than a neighbor list, and a sparse one."""
    centers, scales = [[0, 0], [1, 0], [9, 9]], [0.05, 0.05, 2]
    X, _ = make_blobs([200, 200, 100], centers=centers, cluster_std=scales, random_state=seed)
    return X.round(2) if seed % 2 else X  # rounding creates duplicates and ties


@pytest.mark.parametrize("seed", range(4))
def test_trial_labels_match_scikit_learn(seed):
    X, rng = make_uneven_blobs(seed), np.random.default_rng(seed)
    graph = build_graph(X, ESTIMATOR)
    context, space = EvaluationContext(graph, ESTIMATOR), AdaptiveSpace(graph)
    for position in rng.integers(np.add(space.max_position, 1), size=(15, 2)):
        params = space.get_params(tuple(position))
        labels, is_core = context.cluster_rows(params)
        expected = reference.DBSCAN(**params, algorithm="kd_tree").fit(X)
        assert_array_equal(labels[graph.inverse_indices], expected.labels_)
        core_indices = np.flatnonzero(is_core[graph.inverse_indices])
        assert_array_equal(core_indices, expected.core_sample_indices_)


def test_cut_graph_is_not_exact_if_an_edge_may_be_missing():
    graph = build_graph(make_uneven_blobs(0), ESTIMATOR)
    labels, _, is_exact = cut_graph(graph.distances, graph.indices, graph.weights, 1.0, 5)
    assert len(set(labels[graph.rows[:, 1] < 0.5])) == 2  # DBSCAN finds one cluster at this eps
    assert not is_exact


@pytest.mark.parametrize("seed", range(5))
def test_agreement_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2 + 5 * seed, size=200)
    groups = np.where(rng.random(200) < 0.7, 2 * classes, rng.integers(4, size=200))
    agreement = compute_agreement(groups, classes)
    assert agreement.nmi == pytest.approx(metrics.normalized_mutual_info_score(classes, groups))
    assert agreement.ari == pytest.approx(metrics.adjusted_rand_score(classes, groups))


def test_state_is_invariant_to_scale_and_constant_columns():
    def extract_state(rows, eps):
        context = EvaluationContext(build_graph(rows, ESTIMATOR), ESTIMATOR)
        return context.evaluate_params({"eps": eps, "min_samples": 5}).state

    X = make_uneven_blobs(0)
    actual, expected = extract_state(np.c_[X, 0 * X] * 2.0**20, 2.0**19), extract_state(X, 0.5)
    assert_allclose(actual.global_features, expected.global_features, atol=1e-4)
    assert_allclose(actual.cluster_features, expected.cluster_features, atol=1e-4)


@pytest.mark.parametrize(("prominence", "expected"), [(0.5, [0, 0, 2, 2]), (1.5, [0, 0, 0, 0])])
def test_density_mode_below_the_prominence_is_merged(prominence, expected):
    indices = np.array([[1, 1], [0, 2], [1, 3], [2, 2]], np.int32)
    density = np.array([3.0, 1.0, 2.0, 0.0])
    modes = find_density_modes(indices, density, np.argsort(-density), 2, prominence)
    assert modes.tolist() == expected


def test_labels_propagate_from_the_nearer_class_by_one_edge_per_pass():
    indices = np.array([[1, 2], [0, 2], [1, 0], [1, 1]], np.int32)
    affinity, labels = np.tile([2.0, 1.0], (4, 1)), np.array([4, -1, 7, -1], np.int32)
    assert propagate_labels(affinity, indices, labels, 1).tolist() == [4, 4, 7, -1]
    assert propagate_labels(affinity, indices, labels, 2).tolist() == [4, 4, 7, 4]


def test_rewards_combine_future_and_final_gain_without_penalizing_a_poor_trial():
    scores, baselines = np.array([0.5, 0.9, 0.6]), np.array([0.4, 0.5, 0.9])
    gain = {excess: np.log(1 + excess / 0.01) / 3 for excess in (0.1, 0.2, 0.4, 0.5)}
    expected = [0.8 * gain[0.5] + 0.2 * gain[0.2], 0.8 * gain[0.4] + 0.2 * gain[0.1], 0]
    assert_allclose(compute_rewards(scores, baselines) + TRIAL_COST, expected)


def test_paper_space_layers_follow_equations_13_and_14():
    space = PaperSpace(diameter=1.0, n_rows=408)
    assert space.get_params(space.center) == {"eps": 0.5, "min_samples": 52}
    assert [x / space.max_position[0] for x, _ in space.steps] == [0.2, 0.04, 0.008]
    assert [y for _, y in space.steps] == [25, 6, 2]
    low, high = map(space.get_params, space.get_bounds(1, space.center))
    assert (low, high) == ({"eps": 0.4, "min_samples": 40}, {"eps": 0.6, "min_samples": 64})


def test_encoder_depends_on_clusters_but_not_on_their_order_or_padding():
    rng = np.random.default_rng(0)
    encoder, features, clusters = Encoder(rng, 3, 4), rng.random(3), rng.random((6, 4))
    states = [State(features, subset) for subset in (clusters[:3], clusters[2::-1], clusters)]
    batched = encoder(collate_states(states)).detach().numpy()
    single = encoder(collate_states(states[:1])).detach().numpy()
    assert_allclose(batched[:2], single[[0, 0]], atol=1e-6)
    assert not np.allclose(batched[0], batched[2], atol=1e-4)


@limit_torch_threads()
def test_td3_learns_the_rewarded_action_of_each_state():
    rng = np.random.default_rng(0)
    agent, mask = Agent(rng, 5, 1), np.ones(5, bool)
    states = [State(one_hot, np.empty((0, 1))) for one_hot in 3 * np.eye(5)]
    for rewarded_action, state in enumerate(states):
        for action in range(5):
            reward = float(action == rewarded_action)
            agent.replay_buffer.append(Transition(state, mask, action, reward, state, mask, True))
    for _ in range(400):
        agent.update_networks(rng)
    assert agent.predict_logits(states).argmax(axis=1).tolist() == [0, 1, 2, 3, 4]
