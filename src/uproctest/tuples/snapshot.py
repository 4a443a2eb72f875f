"""Copy a user's function together with the globals and closure variables that it reads.

Numba compiles those variables as constants. A snapshot's key changes whenever one of them does,
so equal functions share compiled code, and that code is never stale.
"""

import hashlib
import sys
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cloudpickle
from numba.extending import is_jitted

_LIBRARIES = {"numba", "numpy", "pandas", "scipy", "statsmodels", *sys.stdlib_module_names}


class FunctionSnapshot:
    """A picklable deep copy of a function and of the plain Python functions that it calls.

    Helper functions that the user has compiled with Numba are not copied.
    """

    def __init__(self, function: Any) -> None:
        copier = _FunctionCopier(lambda copy: copy)
        self.function = copier.copy_entry_point(function)
        self.key = copier.digest.hexdigest()

    def apply_decorator(self, decorator: Callable[[FunctionType], Any]) -> Any:
        """Return a copy with ``decorator`` applied to the function and to its copied callees."""
        return _FunctionCopier(decorator).copy_entry_point(self.function)

    def __getstate__(self) -> tuple[bytes, str]:
        return cloudpickle.dumps(self.function), self.key

    def __setstate__(self, state: tuple[bytes, str]) -> None:
        pickled_function, self.key = state
        self.function = cloudpickle.loads(pickled_function)


def is_function(value: Any) -> bool:
    return isinstance(value, FunctionType) or is_jitted(value)


class _FunctionCopier:
    """Copy functions recursively, decorate each copy, and hash everything that they read."""

    def __init__(self, decorator: Callable[[FunctionType], Any]) -> None:
        self.decorator = decorator
        self.digest = hashlib.sha256()
        self.copies_by_id: dict[int, Any] = {}

    def update_digest(self, *values: Any) -> None:
        self.digest.update(repr(values).encode())

    def copy_entry_point(self, function: Any) -> Any:
        """Copy the user's kernel function.

        A jitted one is unwrapped, to be recompiled with bounds checks, unless it declares types.
        """
        if is_jitted(function) and (not function._can_compile or function.locals):
            return self.copy_value(function, [])
        return self.copy_function(getattr(function, "py_func", function))

    def copy_function(self, source: Any) -> Any:
        if id(source) in self.copies_by_id:
            self.update_digest("reference", list(self.copies_by_id).index(id(source)))
            return self.copies_by_id[id(source)]
        names = self.scan_code(source.__code__)
        scope: dict[str, Any] = {"__builtins__": source.__builtins__, "__name__": "__main__"}
        cells = tuple(CellType() for _ in source.__closure__ or ())
        defaults = self.copy_value(source.__defaults__, names)
        copy = FunctionType(source.__code__, scope, source.__name__, defaults, cells)
        copy.__kwdefaults__ = source.__kwdefaults__
        self.update_digest(source.__kwdefaults__)
        decorated = self.copies_by_id[id(source)] = self.decorator(copy)
        for name in names:
            if name in source.__globals__:
                self.update_digest(name)
                scope[name] = self.copy_value(source.__globals__[name], names)
        for cell, original in zip(cells, source.__closure__ or (), strict=True):
            cell.cell_contents = self.copy_value(original.cell_contents, names)
        return decorated

    def scan_code(self, code: CodeType) -> list[str]:
        """Hash ``code``, and return the global and attribute names that it references."""
        self.update_digest(
            code.co_code, code.co_names, code.co_varnames, code.co_argcount, code.co_flags
        )
        names = list(code.co_names)
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                names += self.scan_code(constant)
            else:
                self.update_digest(constant)
        return list(dict.fromkeys(names))

    def copy_value(self, value: Any, names: list[str]) -> Any:
        """Hash and copy ``value``. An object of unknown type is shared, and hashed by identity."""
        if isinstance(value, FunctionType) and not _is_library_module(value.__module__):
            return self.copy_function(value)
        if isinstance(value, np.ndarray):
            self.update_digest(value.dtype, value.shape, value.tobytes())
            return value.copy()
        if isinstance(value, tuple):
            self.update_digest(type(value), getattr(value, "_fields", len(value)))
            return getattr(value, "_make", tuple)([self.copy_value(item, names) for item in value])
        if isinstance(value, ModuleType) and not _is_library_module(value.__name__):
            return self.copy_module(value, names)
        if isinstance(value, np.generic):
            self.update_digest(value.dtype, value.tobytes())
        elif isinstance(value, ModuleType | int | float | complex | str | None):
            self.update_digest(value)
        else:
            self.update_digest(type(value), id(value))
        return value

    def copy_module(self, module: ModuleType, names: list[str]) -> ModuleType:
        """Copy a user's ``module``, with only the attributes that are in ``names``."""
        copy = ModuleType(f"snapshot of {module.__name__.removeprefix('snapshot of ')}")
        for name in names:
            if name in vars(module):
                self.update_digest(name)
                other_names = [other for other in names if other != name]
                setattr(copy, name, self.copy_value(vars(module)[name], other_names))
        return copy


def _is_library_module(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES
