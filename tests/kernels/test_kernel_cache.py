"""The disk cache never serves stale, damaged or foreign machine code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dask_dbscan

CALLEE = """
from dask_dbscan._kernels.jit import jit_inline
@jit_inline
def get_constant():
    return {}
"""
CALLER = """
from dask_dbscan._kernels.jit import jit
from dask_dbscan._kernels.callee import get_constant
@jit
def add_constant(value):
    return value + get_constant()
"""
PROGRAM = "from dask_dbscan._kernels.caller import add_constant; print(add_constant(10))"


@pytest.fixture
def run_kernel(tmp_path):
    """Run a kernel in a copy of the package. Returns its result, and whether it was compiled."""
    package = tmp_path / "dask_dbscan"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(dask_dbscan.__file__).parent, package, ignore=ignore)
    (package / "_kernels/callee.py").write_text(CALLEE.format(1))
    (package / "_kernels/caller.py").write_text(CALLER)

    def run_program(**variables):
        variables |= {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        process = subprocess.run(
            [sys.executable, "-B", "-c", PROGRAM],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            check=True,
        )
        return int(process.stdout), "compiling" in process.stderr

    assert run_program() == (11, True)
    return run_program


def list_entries(tmp_path):
    return list((tmp_path / "cache").glob("*/*"))


def test_changed_callee_invalidates_and_replaces_entry(run_kernel, tmp_path):
    (tmp_path / "dask_dbscan/_kernels/callee.py").write_text(CALLEE.format(2))
    assert run_kernel() == (12, True)
    assert len(list_entries(tmp_path)) == 1


def test_damaged_entry_is_recompiled(run_kernel, tmp_path):
    [entry] = list_entries(tmp_path)
    content = entry.read_bytes()
    for damaged in (b"", content[:1000] + bytes(100) + content[1100:]):
        entry.write_bytes(damaged)
        assert run_kernel() == (11, True)


def test_each_cpu_has_its_own_entry(run_kernel, tmp_path):
    assert run_kernel(NUMBA_CPU_NAME="generic") == (11, True)
    assert len(list_entries(tmp_path)) == 2
    assert run_kernel() == (11, False)
