"""A digest of learners and parameters that is the same in every process."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def _version(module: str) -> str | None:
    """The version of an installed package; None for the user's own code."""
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or package == "dasksemble":
        return ""
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    installed = "site-packages" in file or "dist-packages" in file
    return str(getattr(sys.modules[package], "__version__", "")) if installed else None


def _names(code: CodeType) -> list[str]:
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names(c)]
    return [*code.co_names, *inner]


class _Describer(pickle.Pickler):
    """Writes a library's classes by name and version, and the user's by their code."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=4)
        self.fast = True  # no memo, which would tell equal objects from identical ones
        self._seen: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if not isinstance(value, type | FunctionType):
            return None
        name, version = f"{value.__module__}.{value.__qualname__}", _version(value.__module__ or "")
        if id(value) in self._seen or (version is not None and "<" not in name):
            return name, version
        self._seen[id(value)] = value
        if isinstance(value, type):
            return name, value.__bases__, _plain(vars(value))
        used = {k: value.__globals__[k] for k in _names(value.__code__) if k in value.__globals__}
        closure = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                closure.append(cell.cell_contents)
        return name, value.__code__, value.__defaults__, value.__kwdefaults__, closure, _plain(used)


def _plain(namespace: Any) -> list[tuple[str, Any]]:
    """The code and constants in a namespace."""
    kinds = (FunctionType, type, str, int, float, tuple, np.ndarray)
    members = [(k, getattr(v, "fget", getattr(v, "__func__", v))) for k, v in namespace.items()]
    return [(k, v) for k, v in members if isinstance(v, kinds) and k != "__firstlineno__"]


def digest(*values: Any) -> str:
    file = io.BytesIO()
    _Describer(file).dump(values)
    return hashlib.sha256(file.getbuffer()).hexdigest()
