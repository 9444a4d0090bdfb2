"""Group handwritten digits by their 64 pixels with KDDBSCAN, and draw each group's mean.

The images ship with scikit-learn (E. Alpaydin, UCI Machine Learning Repository).
"""

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import KDDBSCAN, cluster_summary

images, digits = load_digits(return_X_y=True)

# Ambiguous images connect most pairs of digits. A large min_shared removes those links.
# These values had the highest adjusted Rand index in a grid search against the true digits.
labels = KDDBSCAN(n_neighbors=20, min_shared=10).fit_predict(images)

print(f"{labels.max() + 1} clusters, and {np.sum(labels == -1)} images left as noise.")
print(f"Adjusted Rand index against the true digits: {adjusted_rand_score(digits, labels):.2f}")

largest = cluster_summary(images, labels).nlargest(12, "size")
figure = Figure(figsize=(9, 3.8), layout="constrained")
for ax, (label, cluster) in zip(figure.subplots(2, 6).flat, largest.iterrows(), strict=False):
    digit_counts = np.bincount(digits[labels == label])
    ax.imshow(cluster.filter(like="_centre").to_numpy().reshape(8, 8), cmap="Greys")
    ax.set_title(
        f"{digit_counts.sum()} images\n{digit_counts.max()} show a {digit_counts.argmax()}",
        fontsize=10,
    )
    ax.set_axis_off()
figure.savefig("digits.png")
