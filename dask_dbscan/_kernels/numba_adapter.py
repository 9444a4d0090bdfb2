"""The only module that uses numba's private cache API.

numba's own cache is keyed on the file that defines a kernel, so it misses a change to a callee,
and its unlocked index can pair one CPU's key with another CPU's machine code. Here each entry is
one checksummed file whose name is a digest of everything that determines the code.
"""

import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from dask_dbscan._utils.atomic_writes import write_atomically

# A kernel may use kernels and constants from these packages, and from its own file.
_KERNEL_PACKAGES = ("_kernels", "_spatial")
_DIGEST_SIZE = 32  # characters


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_SIZE]


@functools.cache
def _get_package_digest() -> str:
    root = Path(__file__).parent.parent
    paths = sorted(path for name in _KERNEL_PACKAGES for path in (root / name).rglob("*.py"))
    return _compute_digest(b"".join(path.read_bytes() for path in paths))


@functools.cache
def _get_source_digest(path: str) -> str:
    return _compute_digest(_get_package_digest().encode() + Path(path).read_bytes())


class _EntryFiles:
    """Replaces numba's `IndexDataCacheFile`. A missing or damaged entry is a cache miss."""

    def __init__(self, directory: str, function_name: str, source_digest: str) -> None:
        self.directory, self.function_name = Path(directory), function_name
        self.prefix = f"{function_name}-{source_digest[:12]}"

    def _get_path(self, key: object) -> Path:
        # numba's key holds the signature, and the name and features of the CPU.
        toolchain = (sys.version, numba.__version__, llvmlite.__version__)
        return self.directory / f"{self.prefix}-{_compute_digest(repr((key, toolchain)).encode())}"

    def load(self, key: object) -> object:
        with suppress(OSError):
            content = self._get_path(key).read_bytes()
            if content[:_DIGEST_SIZE] == _compute_digest(content[_DIGEST_SIZE:]).encode():
                return pickle.loads(content[_DIGEST_SIZE:])
        return None

    def save(self, key: object, entry: object) -> None:
        content = dumps(entry)
        with write_atomically(self._get_path(key)) as path:
            path.write_bytes(_compute_digest(content).encode() + content)
        for path in self.directory.glob(f"{self.function_name}-*"):
            if not path.name.startswith(self.prefix):
                path.unlink(missing_ok=True)


class _KernelCache(NullCache):
    """Locates its directory on first use, since a run calls few of the kernels that it imports."""

    def __init__(self, function: Callable[..., object]) -> None:
        # Read the sources now: they may be upgraded while this process runs.
        self._function, self._digest = function, _get_source_digest(inspect.getfile(function))

    @functools.cached_property
    def _files(self) -> FunctionCache | None:
        try:
            cache = FunctionCache(self._function)
        except RuntimeError:  # No directory is writable.
            return None
        name = f"{self._function.__module__.rpartition('.')[2]}.{self._function.__name__}"
        vars(cache)["_cache_file"] = _EntryFiles(cache.cache_path, name, self._digest)
        return cache

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        # `load_overload` first initializes the whole compiler, which takes 0.3 s. Compiled code
        # needs only the memory runtime.
        rtsys.initialize(context)
        result = self._files._load_overload(signature, context) if self._files else None
        if result is None:
            _announce_compilation()
        return result

    def save_overload(self, signature: object, result: CompileResult) -> None:
        if self._files:
            with suppress(OSError):  # A full disk costs a compilation per process, not the job.
                self._files._save_overload(signature, result)


@functools.cache
def _announce_compilation() -> None:
    from tqdm import tqdm  # Writes above a progress bar, not into it.

    tqdm.write("dask_dbscan: compiling kernels; later runs reuse them.", file=sys.stderr)


def enable_cache(dispatcher: Dispatcher) -> None:
    """Cache a kernel on disk. Without a writable directory it compiles once per process."""
    if not numba.config.DISABLE_JIT:
        with suppress(OSError):  # The source file is not available.
            vars(dispatcher)["_cache"] = _KernelCache(dispatcher.py_func)
