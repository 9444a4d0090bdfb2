"""Accuracy against the privacy budget, for noise on counts and for noise on rows."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import FederatedDBSCAN

centers = [[2, 2], [2, 7], [5, 5], [8, 2], [7, 8], [5, 1]]
X, y = make_blobs(1500, centers=centers, cluster_std=0.5, random_state=0)
clients = np.array_split(X, 5)


def measure_accuracy(mechanism, budget):
    model = FederatedDBSCAN(6, privacy_budget=budget, bounds=(0, 10), mechanism=mechanism)
    try:
        with warnings.catch_warnings(action="ignore"):  # "rows" warns at small budgets
            return adjusted_rand_score(y, model.fit_predict(clients))
    except ValueError:  # too few rows for the budget, or row noise as wide as the bounds
        return 0.0


budgets = [0.03, 0.1, 0.3, 1, 3, 10, 30]
figure, axis = plt.subplots(figsize=(6, 3.2), layout="constrained")
for mechanism in ("counts", "rows"):
    scores = [
        np.mean([measure_accuracy(mechanism, budget) for _ in range(3)]) for budget in budgets
    ]
    axis.semilogx(budgets, scores, marker="o", label=f'mechanism="{mechanism}"')
axis.set(xlabel="true privacy loss (smaller is more private)", ylabel="adjusted Rand index")
axis.set_title("1,500 rows, 5 clients; a rejected fit scores 0")
axis.legend()
figure.savefig("federated_budget.png", dpi=90)
