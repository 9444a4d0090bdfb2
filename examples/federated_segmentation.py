"""Segment a photograph by colour, with each band of it held by another client.

The unit of privacy here is one pixel. The photograph ships with scikit-learn: china.jpg, by
danielbuechele on Flickr, CC BY 2.0.
"""

import dask.array as da
import matplotlib.pyplot as plt
from sklearn.datasets import load_sample_image

from dask_dbscan import FederatedDBSCAN

photo = load_sample_image("china.jpg")
pixels = da.from_array(photo.reshape(-1, 3), chunks=(photo.shape[1] * 54, 3))

model = FederatedDBSCAN(5, privacy_budget=1.0, bounds=(0, 255)).fit(pixels)
segments = model.cluster_centers_[model.labels_.compute()].reshape(photo.shape) / 255

figure, axes = plt.subplots(1, 2, figsize=(7, 2.6), layout="constrained")
titles = [f"{pixels.numblocks[0]} clients, one band each", "5 shared colours, budget 1"]
for axis, image, title in zip(axes, [photo, segments], titles, strict=True):
    axis.imshow(image)
    axis.set(title=title, xticks=[], yticks=[])
figure.savefig("federated_segmentation.png", dpi=80)
