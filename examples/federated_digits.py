"""Group images that three owners hold: scikit-learn's copy of the UCI handwritten digits."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from dask_dbscan import FederatedDBSCAN

images, digits = load_digits(return_X_y=True)
public, images, digits = images[:300], images[300:], digits[300:]

# The embedding and the bounds are learnt from public images only, so they cost no privacy.
embedding = PCA(5).fit(public)
bounds = np.quantile(embedding.transform(public), [0.01, 0.99], axis=0)

model = FederatedDBSCAN(10, privacy_budget=2.0, bounds=bounds)
labels = model.fit_predict(np.array_split(embedding.transform(images), 3))
print(f"Adjusted Rand index against the digits: {adjusted_rand_score(digits, labels):.2f}")

mosaic = np.zeros((10, 9, 20, 9))
for label in range(10):
    for index, image in enumerate(images[labels == label][:20]):
        mosaic[label, :8, index, :8] = image.reshape(8, 8)
figure, axis = plt.subplots(figsize=(6, 3.3), layout="constrained")
axis.imshow(mosaic.reshape(90, 180), cmap="gray_r", interpolation="nearest")
axis.set(title="One group to a line, at budget 2", xticks=[], yticks=[])
figure.savefig("federated_digits.png", dpi=90)
