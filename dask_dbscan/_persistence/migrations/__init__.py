"""Loads the pickles of releases 0.1.0 and 0.2.0, which have no ``format_version``.

No other code in the package exists for old releases. Those pickles name modules that have been
removed, so placeholders for them are registered at import and resolve each name on first use.
"""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType

_PACKAGE = "dask_dbscan"

# Released module -> the estimator in it. These resolve to the current public classes.
_ESTIMATOR_BY_MODULE = {
    "dbscan": "DBSCAN",
    "kddbscan": "KDDBSCAN",
    "adaptive": "AdaptiveDBSCAN",
    "federated.estimator": "FederatedDBSCAN",
    "search.estimator": "DRLSearch",
}
# Released module -> the internal names in it. These resolve through records.py.
_INTERNAL_NAMES_BY_MODULE = {
    "space": ("Space",),
    "metrics": ("Metric", "SquaredEuclidean", "Cosine", "Spherical", "General"),
    "federated.model": ("Model", "label_rows"),
    "federated.grid": ("Grid",),
    "search": (),
    "search.policy": ("Policy",),
    "search.agent": ("Agent", "ActorCritic", "Transition"),
    "search.networks": ("Dense", "Encoder", "Judge", "State", "Batch"),
    "search.scout": ("Scout",),
    "chunks": ("_read", "_map_block", "_map_partition"),
    "tiles": (),
    "tiles.graphs": ("_as_tuple",),
    "tiles.results": ("_assemble", "_numbers"),
    "tiles.series": ("ResultsByContent", "_Directory"),
    "tiles.fingerprints": ("Fingerprint",),
}
# Estimator -> the module here whose `convert_state` applies. AdaptiveDBSCAN needs none.
_CONVERTER_BY_ESTIMATOR = {
    "DBSCAN": "neighbors",
    "KDDBSCAN": "neighbors",
    "FederatedDBSCAN": "federated",
    "DRLSearch": "search",
}


def register_released_modules(get_public_object: Callable[[str], object]) -> None:
    """Add a placeholder to ``sys.modules`` for each removed module that a pickle can name.

    The import system binds a submodule on its package only when it loads it, so the placeholder
    ``dask_dbscan.dbscan`` never replaces the function of that name.
    """

    def resolve_name(module_name: str, name: str) -> object:
        if name == _ESTIMATOR_BY_MODULE.get(module_name):
            return get_public_object(name)
        if name in _INTERNAL_NAMES_BY_MODULE.get(module_name, ()):
            from dask_dbscan._persistence.migrations.records import get_replacement

            return get_replacement(name)
        raise AttributeError(f"module '{_PACKAGE}.{module_name}' has no attribute {name!r}")

    for module_name in (*_ESTIMATOR_BY_MODULE, *_INTERNAL_NAMES_BY_MODULE):
        module = ModuleType(f"{_PACKAGE}.{module_name}", "Placeholder for loading old pickles.")
        vars(module)["__getattr__"] = partial(resolve_name, module_name)
        sys.modules[module.__name__] = module


def migrate_estimator_state(estimator_type: type, state: dict[str, object]) -> dict[str, object]:
    """Convert the attributes in a released pickle to the state of ``format_version`` 1."""
    for base in estimator_type.__mro__:  # estimator_type may be a user's subclass
        if base.__module__ == _PACKAGE and base.__name__ in _CONVERTER_BY_ESTIMATOR:
            converter = import_module(f"{__name__}.{_CONVERTER_BY_ESTIMATOR[base.__name__]}")
            return converter.convert_state(state)
    return state
