"""Every public class, method and function documents its parameters, and its example runs."""

import doctest
import inspect
import re
from typing import Any

import pytest

import dask_dbscan
from dask_dbscan.clusters import connect


def is_exception(value):
    return inspect.isclass(value) and issubclass(value, Exception)


EXPORTS = {name: getattr(dask_dbscan, name) for name in dask_dbscan.__all__} | {"connect": connect}
PUBLIC_OBJECTS = {name: value for name, value in EXPORTS.items() if not is_exception(value)}
PUBLIC_METHODS = {
    f"{class_name}.{name}": method
    for class_name, value in PUBLIC_OBJECTS.items()
    if inspect.isclass(value)
    for name, method in inspect.getmembers(value, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("dask_dbscan")
}
CALLABLES = PUBLIC_OBJECTS | PUBLIC_METHODS
EXAMPLE_NAMES = [
    name for name, value in CALLABLES.items() if name in EXPORTS or ">>>" in (value.__doc__ or "")
]


def get_documented_parameters(docstring):
    """Return the names in the numpydoc Parameters section. One entry may list several."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", docstring, re.S | re.M)
    entries = re.findall(r"^(\w[\w, ]*)(?:$|: \S)", section[1] if section else "", re.M)
    return [name.strip() for entry in entries for name in entry.split(",")]


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_are_explicit_annotated_and_documented(name):
    parameters = dict(inspect.signature(CALLABLES[name]).parameters)
    parameters.pop("self", None)
    for parameter in parameters.values():
        assert parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        assert parameter.annotation not in (parameter.empty, Any), parameter.name
    assert sorted(get_documented_parameters(inspect.getdoc(CALLABLES[name]))) == sorted(parameters)


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_docstring_example_prints_the_documented_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(CALLABLES[name]), {}, name, "", 0)
    assert example.examples, "the docstring has no example"
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0
