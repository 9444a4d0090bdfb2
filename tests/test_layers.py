"""The import rules of docs/architecture.md, checked on the package's syntax trees."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

import dask_dbscan

PACKAGE = Path(dask_dbscan.__file__).parent
LAYERS = {
    1: ["_utils"],
    2: ["_kernels", "_spatial"],
    3: ["_execution", "_tiling"],
    4: ["_algorithms"],
    5: ["_persistence", "_estimators", "_search", "federated"],
    6: ["_io", "_report", "clusters", "_cli", "__init__", "__main__"],
}
LAYER_BY_PACKAGE = {name: layer for layer, names in LAYERS.items() for name in names}
DASK_ADAPTER = "_execution.dask_adapter"
NUMBA_ADAPTER = "_kernels.numba_adapter"
TORCH_USERS = ("_search.", "_persistence.migrations.search", "_spatial.brute_force.")


class Import(NamedTuple):
    module: str  # the importing module, relative to the package
    target: str  # the absolute dotted name that it imports
    is_eager: bool  # executed when the module is imported
    is_type_only: bool  # under `if TYPE_CHECKING`

    @property
    def library(self):
        return self.target.partition(".")[0]


def find_imports(module, node, is_eager=True, is_type_only=False):
    if isinstance(node, ast.Import | ast.ImportFrom):
        assert not getattr(node, "level", 0), f"{module} has a relative import"
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            yield Import(module, prefix + alias.name, is_eager and not is_type_only, is_type_only)
    is_eager = is_eager and not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    is_guard = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in ast.iter_child_nodes(node):
        is_guarded = is_guard and child in node.body
        yield from find_imports(module, child, is_eager, is_type_only or is_guarded)


TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in sorted(PACKAGE.rglob("*.py"))
}
IMPORTS = [item for module, tree in TREES.items() for item in find_imports(module, tree)]


def get_package(module):
    return module.partition(".")[0]


def get_layer(module):
    return LAYER_BY_PACKAGE[get_package(module)]


def resolve_module(target):
    """Return the key in TREES of the module that defines the dotted name `target`."""
    parts = target.split(".")[1:]
    for length in range(len(parts), -1, -1):
        for candidate in (".".join(parts[:length]), ".".join([*parts[:length], "__init__"])):
            if candidate in TREES:
                return candidate
    raise AssertionError(target)


def get_internal_dependencies():
    """Return (importer, imported) pairs of modules, imports inside functions included."""
    return {
        (item.module, resolve_module(item.target))
        for item in IMPORTS
        if item.library == "dask_dbscan" and not item.is_type_only
        if item.target != "dask_dbscan.__version__"
    }


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_every_top_level_name_has_one_of_six_layers():
    assert len(LAYERS) <= 6
    assert set(map(get_package, TREES)) == set(LAYER_BY_PACKAGE)


def test_top_level_module_count_does_not_exceed_six():
    assert len([module for module in TREES if "." not in module]) <= 6


def test_no_module_imports_a_higher_layer():
    dependencies = get_internal_dependencies()
    assert [pair for pair in dependencies if get_layer(pair[0]) < get_layer(pair[1])] == []


@pytest.mark.parametrize("depth", [1, 2, None], ids=["packages", "subpackages", "modules"])
def test_imports_have_no_cycle(depth):
    graph = defaultdict(set)
    for pair in get_internal_dependencies():
        importer, imported = (".".join(module.split(".")[:depth]) for module in pair)
        if importer != imported:
            graph[importer].add(imported)
    assert list(graphlib.TopologicalSorter(graph).static_order())  # raises CycleError


@pytest.mark.parametrize(
    "libraries, min_layer, allow_lazy",
    [({"sklearn"}, 5, True), ({"dask", "distributed"}, 3, False)],
    ids=["scikit-learn", "Dask"],
)
def test_lower_layers_do_not_import(libraries, min_layer, allow_lazy):
    violations = [
        item
        for item in IMPORTS
        if item.library in libraries and get_layer(item.module) < min_layer
        if item.is_eager or not (allow_lazy or item.is_type_only)
    ]
    assert violations == []


def test_only_the_search_and_matrix_products_import_torch():
    modules = {item.module for item in IMPORTS if item.library == "torch" and not item.is_type_only}
    assert [module for module in modules if not module.startswith(TORCH_USERS)] == []


def find_external_names(module):
    """Yield the dotted names that `module` imports, or reads as attributes of an import."""
    targets = [item.target for item in IMPORTS if item.module == module]
    yield from targets
    libraries = {target.partition(".")[0] for target in targets}
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Attribute) and ast.unparse(node).partition(".")[0] in libraries:
            yield ast.unparse(node)


@pytest.mark.parametrize(
    "libraries, private_prefixes, adapter",
    [
        ({"dask", "distributed"}, ("dask.dataframe.dask_expr",), DASK_ADAPTER),
        ({"numba"}, ("numba.core.caching", "numba.core.dispatcher"), NUMBA_ADAPTER),
        ({"sklearn"}, (), None),
    ],
    ids=["Dask", "numba", "scikit-learn"],
)
def test_private_api_is_used_only_in_its_adapter(libraries, private_prefixes, adapter):
    violations = [
        (module, name)
        for module in TREES
        if adapter is None or not module.startswith(adapter)
        for name in find_external_names(module)
        if name.partition(".")[0] in libraries
        if name.startswith(private_prefixes) or any(map(is_private, name.split(".")))
    ]
    assert violations == []
