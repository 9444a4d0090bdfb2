"""`DRLSearch`: parameters for DBSCAN or kDDBSCAN, with few labels or none."""

import os
from typing import TYPE_CHECKING, Literal, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from dask_dbscan._algorithms.keys.encoding import RowKeys
from dask_dbscan._estimators.dbscan import DBSCAN
from dask_dbscan._estimators.kddbscan import KDDBSCAN
from dask_dbscan._persistence.state import PicklingMixin
from dask_dbscan._search.evaluators import open_evaluator
from dask_dbscan._search.labels import LabeledData
from dask_dbscan._search.refinement import count_refinement_trials, refine_eps
from dask_dbscan._search.sampling import Sample, draw_sample, rescale_min_samples
from dask_dbscan._search.selection import Candidate, get_key_arguments, select_candidate
from dask_dbscan._search.spaces import Params, build_space
from dask_dbscan._search.trials import Evaluation, EvaluationContext, Trial
from dask_dbscan._utils.exceptions import warn_caller
from dask_dbscan._utils.optional_imports import import_optional
from dask_dbscan._utils.progress import Progress
from dask_dbscan._utils.threads import SERIAL
from dask_dbscan._utils.types import ColumnLike, RowValues, TableLike
from dask_dbscan._utils.validation import (
    convert_to_pandas,
    get_column_names,
    validate_features,
    validate_integer,
)

if TYPE_CHECKING:
    from dask_dbscan._search.policy import Policy

MAX_SERIAL_ROWS = 2000  # up to here, a trial takes less time than starting a thread


class DRLSearch(PicklingMixin, ClusterMixin, BaseEstimator):
    """Search a clusterer's parameters with reinforcement learning, then label every row exactly.

    Parameters
    ----------
    estimator : DBSCAN or KDDBSCAN, default=None
        None means ``DBSCAN()``. The search sets `eps` and `min_samples`, or `n_neighbors`,
        `min_shared` and `alpha`, and keeps the others, such as `metric`, `boxsize`, `time_eps`
        and `min_cluster_size`.
    min_samples : int, default=None
        Fix DBSCAN's `min_samples` at this value, and search only `eps`.
    max_rounds : int, default=30
        The maximum number of distinct clusterings to evaluate.
    space : {"adaptive", "paper"}, default="adaptive"
        Log `min_samples` by quantiles of the k-distance, or the DRL-DBSCAN paper's linear ranges.
    policy : "pretrained", None or path-like, default="pretrained"
        The shipped policy, untrained agents (which need labels), or a file from `save_policy`.
    sample_rows : int, default=None
        The maximum number of rows to search. None chooses 5,000 to 100,000 by the cluster sizes.
    random_state : int or RandomState, default=None
        A seed gives the same result on any number of threads or workers.
    verbose : bool, default=False
        Show progress bars.

    Attributes
    ----------
    best_params_ : dict
        In the units of `X`, and for all its rows.
    best_estimator_ : DBSCAN or KDDBSCAN
        `estimator`, fitted on all of `X` with `best_params_`.
    labels_, n_clusters_ : array of shape (n_samples,), int
        Those of `best_estimator_`. For Dask input, `labels_` is a Dask array or Series.
    best_score_ : float
        The agreement with the labels or, without any, the ARI that the policy predicts.
    has_structure_ : bool
        False, with a warning, if no clusters were found, or none that agree with the labels.
    history_ : pandas.DataFrame
        The parameters, cluster count, noise fraction and score of each round.
    n_rounds_, n_rows_searched_ : int
        The number of clusterings evaluated, and of rows in the sample.

    Examples
    --------
    >>> from dask_dbscan import DRLSearch
    >>> from sklearn.datasets import make_moons
    >>> X, _ = make_moons(400, noise=0.05, random_state=0)
    >>> DRLSearch(random_state=0).fit(X).n_clusters_
    2
    """

    _policy: Policy

    def __init__(
        self,
        estimator: DBSCAN | KDDBSCAN | None = None,
        *,
        min_samples: int | None = None,
        max_rounds: int = 30,
        space: Literal["adaptive", "paper"] = "adaptive",
        policy: str | os.PathLike[str] | None = "pretrained",
        sample_rows: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.estimator = estimator
        self.min_samples = min_samples
        self.max_rounds = max_rounds
        self.space = space
        self.policy = policy
        self.sample_rows = sample_rows
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> Self:
        """Search the parameters for `X`, cluster it, and return `self`.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
            Any input that `estimator` accepts.
        y : array-like or Dask collection of shape (n_samples,), default=None
            A class for some rows, and -1 or a missing value for the others. With `y`, training
            restarts from `policy`. Without, the policy that `partial_fit` has trained is used.
        groups, times : array-like or Dask collection of shape (n_samples,), default=None
            As in `DBSCAN.fit`. A label that several groups use is a separate class in each.
            `times` needs a `DBSCAN` with `time_eps`.
        """
        resume = y is None and getattr(self, "_is_fine_tuned", False)
        return self._run_search(convert_to_pandas(X), y, RowKeys(groups, times), resume)

    def partial_fit(
        self,
        X: TableLike,
        y: ColumnLike,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> Self:
        """Search the next block of a stream, continue training the policy, and return `self`.

        Parameters
        ----------
        X, y, groups, times : as in `fit`, but `y` is required
        """
        if y is None:
            raise ValueError("partial_fit trains on labels, but y is None. Use fit(X) instead.")
        X = convert_to_pandas(X)
        if hasattr(self, "feature_names_in_") and get_column_names(X):
            validate_features(self, X, reset=False)
        self._run_search(X, y, RowKeys(groups, times), resume=hasattr(self, "_policy"))
        self._is_fine_tuned = True
        return self

    def fit_predict(
        self,
        X: TableLike,
        y: ColumnLike | None = None,
        *,
        groups: ColumnLike | None = None,
        times: ColumnLike | None = None,
    ) -> RowValues:
        """Search the parameters for `X`, and return `labels_`, of shape (n_samples,).

        Parameters
        ----------
        X, y, groups, times : as in `fit`
        """
        return self.fit(X, y, groups=groups, times=times).labels_

    def predict(
        self, X: TableLike, *, groups: ColumnLike | None = None, times: ColumnLike | None = None
    ) -> RowValues:
        """Return the label that `best_estimator_` predicts for each row, or -1 for noise.

        Parameters
        ----------
        X : array-like, sparse matrix or Dask collection of shape (n_queries, n_features)
        groups, times : as in `fit`, and each is required if the fit had it
        """
        check_is_fitted(self)
        _validate_times(self.best_estimator_, times)
        return self.best_estimator_.predict(X, **get_key_arguments(RowKeys(groups, times)))

    def save_policy(self, path: str | os.PathLike[str]) -> None:
        """Write the trained policy, for a later ``DRLSearch(policy=path)``.

        Parameters
        ----------
        path : str or path-like
            A local file, which is replaced atomically.
        """
        check_is_fitted(self)
        from dask_dbscan._search.serialization import save_policy

        save_policy(self._policy, path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _encode_state(self, attributes: dict[str, object]) -> dict[str, object]:
        if attributes.pop("_policy", None):
            from dask_dbscan._search.serialization import encode_policy

            attributes["policy_state"] = encode_policy(self._policy)
            attributes["is_fine_tuned"] = attributes.pop("_is_fine_tuned")
        return attributes

    def _decode_state(self, state: dict[str, object]) -> dict[str, object]:
        if policy_state := state.pop("policy_state", None):
            import_optional("torch", "search")
            from dask_dbscan._search.serialization import PolicyState, decode_policy

            state["_policy"] = decode_policy(cast(PolicyState, policy_state))
            state["_is_fine_tuned"] = state.pop("is_fine_tuned")
        return state

    def _run_search(self, X: TableLike, y: ColumnLike | None, keys: RowKeys, resume: bool) -> Self:
        estimator = self._validate_parameters()
        _validate_times(estimator, keys.times)
        import_optional("torch", "search")
        from dask_dbscan._search.history import TrialHistory
        from dask_dbscan._search.networks import limit_torch_threads
        from dask_dbscan._search.search_loop import SearchLoop

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        data, progress = LabeledData(X, y, estimator, keys), Progress(self.verbose)
        policy = self._get_policy(data, resume, rng)
        with progress.track_phase("find neighbors"):
            sample = self._draw_sample(data, estimator, rng)
            space = build_space(self.space, estimator, sample, self.min_samples or 0)
            is_small = len(sample.graph.weights) <= MAX_SERIAL_ROWS
            threads = SERIAL if is_small else data.row_blocks.options.threads
            is_paper = policy.paper_columns > 0
            context = EvaluationContext(
                sample.graph, estimator, sample.classes, is_paper, threads, sample.min_cluster_size
            )
        is_fixed = self.sample_rows or self.min_samples
        n_reserved = 0 if is_fixed else count_refinement_trials(sample, self.max_rounds)
        with progress.track_phase("search parameters", self.max_rounds) as bar:
            with open_evaluator(context, threads) as evaluator, limit_torch_threads():

                def evaluate_batch(batch: list[Params]) -> list[Evaluation]:
                    evaluations = evaluator(batch)
                    bar.update(len(batch))
                    return evaluations

                n_labels = len(context.known_labels[0].classes)
                history = TrialHistory(space, policy, evaluate_batch, n_labels)
                trial = SearchLoop(history, self.max_rounds - n_reserved, rng).find_best_trial()
                trials, has_scores = history.trials, history.has_scores
                if y is not None:
                    policy.fine_tune(trials, trial.position)
            candidates = [self._create_candidate(x, sample, has_scores) for x in trials]
            best = candidates[[x.position for x in trials].index(trial.position)]
            if n_reserved and history.has_structure:
                candidates += refine_eps(data, estimator, best, sample, rng)
                bar.update(len(candidates) - len(history))

        if sample.rate < 1 and has_scores and history.has_structure:
            best, model = select_candidate(candidates, estimator, X, data)
        else:
            model = best.fit_estimator(estimator, X, keys)
        self.best_estimator_ = model
        self.labels_, self.n_clusters_ = model.labels_, model.n_clusters_
        self.best_params_, self.best_score_ = best.params, float(np.nan_to_num(best.score))
        self.history_, self.n_rounds_ = _tabulate_candidates(candidates, best), len(candidates)
        self.n_rows_searched_ = len(sample.graph.inverse_indices)
        self.has_structure_ = history.has_structure and self.n_clusters_ > 0
        self._policy, self._is_fine_tuned = policy, resume
        validate_features(self, X, reset=True)
        if not self.has_structure_:
            subject = "cluster structure in X" if y is None else "clusters that follow the labels"
            warn_caller(
                f"The search found no {subject}, so labels_ is not meaningful. "
                "Check that the columns are on comparable scales, or try another metric."
            )
        return self

    def _validate_parameters(self) -> DBSCAN | KDDBSCAN:
        validate_integer("max_rounds", self.max_rounds, 1)
        if self.sample_rows is not None:
            validate_integer("sample_rows", self.sample_rows, 100)
        if self.space not in ("adaptive", "paper"):
            raise ValueError(f"space must be 'adaptive' or 'paper'; got {self.space!r}.")
        estimator = DBSCAN() if self.estimator is None else self.estimator
        if not isinstance(estimator, DBSCAN | KDDBSCAN):
            raise ValueError(f"estimator must be dask_dbscan's DBSCAN or KDDBSCAN: {estimator!r}")
        if estimator.min_cluster_size is not None:
            validate_integer("min_cluster_size", estimator.min_cluster_size, 1)
        if self.min_samples is not None:
            validate_integer("min_samples", self.min_samples, 1)
            if not isinstance(estimator, DBSCAN) or self.space == "paper":
                raise ValueError("min_samples can be fixed only for DBSCAN with space='adaptive'.")
        return estimator

    def _get_policy(self, data: LabeledData, resume: bool, rng: np.random.Generator) -> Policy:
        from dask_dbscan._search.policy import Policy
        from dask_dbscan._search.serialization import PRETRAINED_PATH, load_policy

        paper_columns = data.n_features if self.space == "paper" else 0
        if resume:
            policy = self._policy
        elif self.policy is not None:
            policy = load_policy(PRETRAINED_PATH if self.policy == "pretrained" else self.policy)
        elif data.y is not None:
            policy = Policy(rng, paper_columns)
        else:
            raise ValueError(
                "Untrained agents (policy=None) cannot search without labels. "
                "Pass y, call partial_fit first, or use policy='pretrained'."
            )
        if policy.paper_columns not in (0, paper_columns):
            raise ValueError(
                f"This policy applies only to space='paper' on {policy.paper_columns} columns. "
                "Train one with space='adaptive' for use on any data."
            )
        return policy

    def _draw_sample(
        self, data: LabeledData, estimator: DBSCAN | KDDBSCAN, rng: np.random.Generator
    ) -> Sample:
        if (self.min_samples or 0) > data.n_rows:
            raise ValueError(
                f"min_samples={self.min_samples} is more than the {data.n_rows} rows of X, so "
                "no row can be core. Lower it, or set it to None."
            )
        sample = draw_sample(data, estimator, rng, self.sample_rows or 0, self.min_samples or 0)
        if sample.classes is not None and sample.classes.max() < 1:
            raise ValueError(
                "The labels in y are all of one class, so they cannot rank clusterings. "
                "Label rows of at least two classes, or omit y."
            )
        return sample

    def _create_candidate(self, trial: Trial, sample: Sample, has_score: bool) -> Candidate:
        params, score = dict(trial.params), trial.score if has_score else np.nan
        if "min_samples" in params:
            min_samples = rescale_min_samples(params["min_samples"], 1 / sample.rate)
            params["min_samples"] = self.min_samples or min_samples
        return Candidate(trial.layer + 1, params, trial.evaluation.summary, score)


def _validate_times(estimator: DBSCAN | KDDBSCAN, times: ColumnLike | None) -> None:
    if times is not None and not isinstance(estimator, DBSCAN):
        raise ValueError("times cannot be used with KDDBSCAN. Search DBSCAN(time_eps=...) instead.")


def _tabulate_candidates(candidates: list[Candidate], best: Candidate) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "round": number,
            "layer": candidate.layer,
            **candidate.params,
            "n_clusters": candidate.summary.n_clusters,
            "noise_share": candidate.summary.noise_fraction,
            "score": candidate.score,
            "best": candidate is best,
        }
        for number, candidate in enumerate(candidates, start=1)
    )
