"""Three clinics find four patient groups together, though each sees only some and shares no row."""

import matplotlib.pyplot as plt
import numpy as np

from dask_dbscan import FederatedDBSCAN

# Generated patients: age in years, systolic pressure in mmHg.
rng = np.random.default_rng(0)
centers = np.array([[28, 112], [45, 150], [66, 122], [76, 168]])
proportions_by_clinic = {
    "North": [0.7, 0.3, 0, 0],
    "Harbour": [0.2, 0.4, 0.4, 0],
    "Hill": [0, 0, 0.4, 0.6],
}
clinics = [
    rng.normal(centers[rng.choice(4, 900, p=proportions)], [5, 7])
    for proportions in proportions_by_clinic.values()
]

# The bounds are common knowledge about people, not the range of anyone's rows.
model = FederatedDBSCAN(4, privacy_budget=1.0, bounds=([0, 80], [100, 200])).fit(clinics)
print(f"Centers, at a privacy loss of {model.privacy_spent_}:\n{model.cluster_centers_.round()}")

figure, axes = plt.subplots(1, 3, figsize=(9, 3), sharex=True, sharey=True, layout="constrained")
for axis, name, patients in zip(axes, proportions_by_clinic, clinics, strict=True):
    axis.scatter(*patients.T, c=plt.cm.tab10(model.predict(patients)), s=3)
    axis.scatter(*model.cluster_centers_.T, marker="X", c="black", label="shared centres")
    axis.set(title=f"{name} clinic", xlabel="age")
axes[0].set_ylabel("systolic pressure")
axes[0].legend(loc="upper left")
figure.savefig("federated_clinics.png", dpi=90)
