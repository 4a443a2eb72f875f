"""Numba compilation decorators and their disk cache."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from numba.core import caching
from numba.extending import register_jitable

_COMMON_OPTIONS: frozendict[str, Any] = frozendict(
    fastmath={"reassoc", "contract"}, error_model="numpy", no_cfunc_wrapper=True
)


def compile_function[F: Callable[..., Any]](function: F) -> F:
    """Compile ``function`` on first call, release the GIL in it, and cache it on disk.

    Loops are serial, because Numba's threading layer aborts after a fork or under concurrent calls.
    Sums may be reassociated, so that they vectorize; NaN and infinity keep their IEEE semantics.
    """
    return _compile_with_cache(function, _nrt=True)


def compile_loop[F: Callable[..., Any]](function: F) -> F:
    """Compile like `compile_function`, for a ``function`` that allocates and returns no array.

    Without reference counting, it compiles several times as fast and slicing has no overhead.
    """
    return _compile_with_cache(function, _nrt=False)


def compile_subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile like `compile_loop`, as part of each compiled caller; Python callers interpret it.

    It then needs no wrapper for Python and no cache entry, which shortens the first call. Numba
    compiles it twice if both a loop and a subroutine call it: use `compile_loop` for that.
    """
    return cast(F, register_jitable(_nrt=False, **_COMMON_OPTIONS)(function))


def _compile_with_cache[F: Callable[..., Any]](function: F, **options: Any) -> F:
    if numba.config.DISABLE_JIT:
        # As in compiled code, integer overflow wraps and division by zero gives infinity.
        return np.errstate(all="ignore")(function)
    compiled = numba.njit(nogil=True, **_COMMON_OPTIONS, **options)(function)
    with contextlib.suppress(RuntimeError):  # no writable directory: compile in each process
        compiled._cache = _FaultTolerantCache(function)
    return cast(F, compiled)


@functools.cache
def _hash_sources() -> str:
    """Return a digest of all source files of the package."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


class _SourceDigestCacheImpl(caching.CompileResultCacheImpl):
    """Include the package's source digest in cache file names, so that no stale file is opened.

    Numba checks only a function's own source file for changes, and unpickles a cache index before
    it checks the timestamp.
    """

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{_hash_sources()}"


class _FaultTolerantCache(caching.FunctionCache):
    """A function cache that treats a read error as a cache miss and ignores write errors."""

    _impl_class = _SourceDigestCacheImpl

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # a corrupt pickle can raise any exception
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)
            for path in Path(self.cache_path).glob("*.nb[ic]"):
                # pip does not remove stale cache files on an upgrade.
                if _hash_sources() not in path.name:
                    path.unlink()
