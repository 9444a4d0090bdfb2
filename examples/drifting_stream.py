"""Follow a drifting stream: keep training one search, and compare it with retraining.

Twelve clusters drift in position and scale. A fifth of each block is labeled, and each search may
try only eight clusterings.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import DRLSearch, plot_clusters

rng = np.random.default_rng(0)
centers, scales = 6.0 * np.array([divmod(i, 3) for i in range(12)]), np.ones(12)
continued = DRLSearch(policy=None, max_rounds=8, random_state=0)
accuracy = {"continued training": [], "retraining": []}

for block in range(8):
    centers += rng.normal(0, 0.2, centers.shape)
    scales *= rng.lognormal(0, 0.05, 12)
    classes = rng.integers(12, size=900)
    X = centers[classes] + scales[classes, None] * rng.normal(size=(900, 2))
    y = np.where(rng.random(900) < 0.2, classes, -1)

    continued.partial_fit(X, y)
    retrained = DRLSearch(policy=None, max_rounds=8, random_state=block).fit(X, y)
    for scores, search in zip(accuracy.values(), (continued, retrained), strict=True):
        scores.append(adjusted_rand_score(classes, search.labels_))
    print(f"block {block + 1}: {continued.best_params_}, {continued.n_clusters_} clusters")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
plot_clusters(X, continued.labels_, ax=left)
for name, scores in accuracy.items():
    right.plot(range(1, 9), scores, marker="o", label=name)
right.set(xlabel="block", ylabel="ARI", title="Eight rounds a block")
right.legend()
figure.savefig("drifting_stream.png", dpi=90)
