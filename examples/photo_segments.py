"""Segment a photograph with KDDBSCAN: each pixel is a row of position and color.

The photograph ships with scikit-learn (danielbuechele on Flickr, CC BY 2.0).
"""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.datasets import load_sample_image

from dask_dbscan import KDDBSCAN

# Averaging blocks of 3 x 3 pixels removes the JPEG artifacts.
photo = load_sample_image("china.jpg")[:426, :639].reshape(142, 3, 213, 3, 3).mean(axis=(1, 3))
height, width, _ = photo.shape
pixels = np.column_stack([*np.indices((height, width)).reshape(2, -1), photo.reshape(-1, 3)])

# The smooth sky is far denser in this space than the foliage, so no single eps fits both.
# `alpha` removes the links between regions of different density.
labels = KDDBSCAN(n_neighbors=10, alpha=1.5).fit_predict(pixels)

sizes = np.bincount(labels[labels >= 0])
segments = np.where(labels[:, None] >= 0, 0.85, np.zeros(3))  # Small segments gray, noise black.
for label, color in zip(np.argsort(-sizes), colormaps["tab10"].colors[:7], strict=False):
    segments[labels == label] = color
print(f"{len(sizes)} segments; the three largest hold {np.sort(sizes)[-3:].sum():,} pixels.")

figure = Figure(figsize=(9, 3.4), layout="constrained")
panels = {"Photograph": photo / 255, "The seven largest segments": segments.reshape(photo.shape)}
for ax, (title, image) in zip(figure.subplots(1, 2), panels.items(), strict=True):
    ax.imshow(image)
    ax.set_title(title)
    ax.set_axis_off()
figure.savefig("photo_segments.png")
