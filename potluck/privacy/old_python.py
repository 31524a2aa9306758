"""Loads dp-accounting on Python 3.8, which JetPack 5 has.

Its last release for 3.8 has annotations such as `tuple[str, ...]`, which 3.8 cannot evaluate, and the last
without them needs a NumPy older than a Jetson's. So it is compiled with its annotations left unevaluated.
"""

from __future__ import annotations

import importlib
import sys
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Sequence

_PACKAGE = "dp_accounting"


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """`compile` passes on this module's own import from `__future__`."""
        return compile(self.get_data(self.path), self.path, "exec")


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] == _PACKAGE else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


def import_dp_accounting() -> None:
    sys.meta_path.insert(0, finder := _Finder())
    try:
        importlib.import_module(_PACKAGE)
    finally:
        sys.meta_path.remove(finder)
