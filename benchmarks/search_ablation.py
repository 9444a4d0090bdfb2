"""The contributions of the space, agents, pre-training and attention; with random search and TPE.

python -m training.pretrain --no-attention --output plain.npz
python -m benchmarks.search_ablation --data DIRECTORY [--no-attention plain.npz] [--seeds 50]

In one space, all methods get the same labels, the same score and as many distinct clusterings.
Without labels, that score is the shipped score model's, also for random search and TPE.
"""

import argparse
from collections.abc import Callable
from copy import deepcopy
from functools import cache, partial
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
import optuna
from optuna.samplers import RandomSampler, TPESampler

from benchmarks.harness import print_table
from benchmarks.search_accuracy import format_scores, mask_labels, read_dataset, read_paper_datasets
from dask_dbscan import DBSCAN
from dask_dbscan._search.layers import STOP
from dask_dbscan._search.networks import limit_torch_threads
from dask_dbscan._search.policy import Policy
from dask_dbscan._search.search_loop import SearchLoop
from dask_dbscan._search.serialization import PRETRAINED_PATH, load_policy
from dask_dbscan._search.spaces import build_paper_space
from training.datasets import generate_dataset
from training.tasks import TrainingTask

FIRST_HELD_OUT_SEED = 2_000_000  # neither training nor design used the data sets from here on
load_cached_policy = cache(load_policy)


class ExactTask(TrainingTask):
    def cluster_rows(self, params):
        return self.get_context(False).cluster_rows(params)


class OptunaLoop(SearchLoop):
    """The search's space, cache and score, with positions proposed by an Optuna sampler."""

    def __init__(self, sampler_type, *args, warm_start=False):
        super().__init__(*args)
        self.sampler_type, self.warm_start = sampler_type, warm_start

    def find_best_trial(self):
        sampler = self.sampler_type(seed=int(self.rng.integers(2**31)))
        study = optuna.create_study(direction="maximize", sampler=sampler)
        if self.warm_start:
            self.run_initial_trials()
        for x, y in (trial.position for trial in self.history.trials):
            study.enqueue_trial({"x": x, "y": y})
        max_x, max_y = self.space.max_position
        for _ in range(3 * self.max_trials):  # a repeated position does not count as a trial
            if len(self.history) == self.max_trials:
                break
            trial = study.ask()
            position = trial.suggest_int("x", 0, max_x), trial.suggest_int("y", 0, max_y)
            self.history.run_trials([position], 0, 1)
            study.tell(trial, self.history[position].score)
        return self.history.best_trial


class RandomMoveLoop(SearchLoop):
    """The same layers without agents: random moves from the best position with an unused move."""

    def __init__(self, *args):
        super().__init__(*args)
        self.is_training = False

    def _estimate_move_values(self, layer, batch):
        return 1e-6 * self.rng.random((len(batch), 4))

    def _select_actions(self, layer, batch):
        return [STOP] * len(batch)


class Method(NamedTuple):
    create_loop: Callable = SearchLoop
    policy_path: Path | None = PRETRAINED_PATH
    is_paper: bool = False
    attention: bool = True


def list_methods(no_attention_path):
    random, tpe = partial(OptunaLoop, RandomSampler), partial(OptunaLoop, TPESampler)
    methods = {
        "paper space, random": Method(random, None, is_paper=True),
        "paper space, TPE": Method(tpe, None, is_paper=True),
        "paper space, untrained agents": Method(policy_path=None, is_paper=True),
        "random": Method(random),
        "TPE": Method(tpe),
        "learned start, TPE": Method(partial(tpe, warm_start=True)),
        "untrained agents": Method(policy_path=None),
        "learned start, random moves": Method(RandomMoveLoop),
        "pre-trained without attention": Method(policy_path=no_attention_path, attention=False),
        "pre-trained (default)": Method(),
    }
    return {name: item for name, item in methods.items() if item.attention or no_attention_path}


@limit_torch_threads()
def run_method(task, method, max_trials, has_labels, seed):
    """The result's NMI and ARI on all rows."""
    rng, path = np.random.default_rng(seed), method.policy_path
    paper_columns = method.is_paper * task.graph.rows.shape[1]
    policy = load_cached_policy(path) if path else Policy(rng, paper_columns)
    if has_labels and method.create_loop is SearchLoop:
        policy = deepcopy(policy)  # the search trains it
    y = mask_labels(task.classes, seed) if has_labels else None
    space = build_paper_space(DBSCAN(), task.graph) if method.is_paper else None
    history = task.create_history(policy, y, method.attention, space)
    best_trial = method.create_loop(history, max_trials, rng).find_best_trial()
    return task.compute_accuracy(best_trial.params, method.is_paper)[:2]


def compare_methods(datasets, has_labels, seeds, budgets, methods):
    """Per budget: NMI/ARI, and the ARI minus the default's with its paired standard error."""
    methods = {name: method for name, method in methods.items() if has_labels or method.policy_path}
    scores = np.array(
        [
            [
                [run_method(task, method, budget, has_labels, seed) for budget in budgets]
                for method in methods.values()
            ]
            for task in starmap(ExactTask, datasets)
            for seed in seeds
        ]
    )
    differences = scores[..., 1] - scores[:, -1:, :, 1]
    errors = differences.std(axis=0) / len(scores) ** 0.5
    for name, *columns in zip(methods, scores.mean(0), differences.mean(0), errors, strict=True):
        results = zip(*columns, strict=True)
        yield [name, *(f"{format_scores(a)} ({b:+.3f} ± {c:.3f})" for a, b, c in results)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--no-attention", type=Path)
    parser.add_argument("--seeds", type=int, default=50, help="on the paper's four data sets")
    parser.add_argument("--generated", type=int, default=300, help="the number of data sets")
    parser.add_argument("--rounds", type=int, nargs="+", default=[10, 30])
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    all_methods = list_methods(options.no_attention)
    adaptive = {name: method for name, method in all_methods.items() if not method.is_paper}
    shapes = map(read_dataset, sorted((options.data / "shapes").glob("*.csv.gz")))
    generated = (generate_dataset(FIRST_HELD_OUT_SEED + i) for i in range(options.generated))
    generated = [(X, y) for X, y in generated if y.min() < y.max() and len(X) < 20_000]
    for title, datasets, has_labels, n_seeds, methods in [
        ("four sets, labels", read_paper_datasets(options.data), True, options.seeds, all_methods),
        (f"{len(generated)} generated, labels", generated, True, 1, adaptive),
        (f"{len(generated)} generated, no labels", generated, False, 1, adaptive),
        ("shapes, no labels", shapes, False, 3, adaptive),
    ]:
        header = [title, *(f"NMI/ARI, {budget} rounds" for budget in options.rounds)]
        rows = compare_methods(datasets, has_labels, range(n_seeds), options.rounds, methods)
        print_table(header, rows)
