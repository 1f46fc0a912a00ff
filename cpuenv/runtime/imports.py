"""Apply a library's patches when the job imports it.

Part of the start-up hook: see boot.py for why it imports so little at first.
"""

import os
import sys

from ..errors import tolerate
from ..hints import TYPE_CHECKING, Any
from ..libraries.patching import PACKAGES, hidden_from_warnings, library_class, skipped_names
from .overrides import Overrides

if TYPE_CHECKING:
    from ..libraries.host import Host
    from ..libraries.library import Library


class Imports:
    """A finder that finds nothing itself, but sees a library's modules load."""

    def __init__(self, runtime: "Host", overrides: Overrides) -> None:
        self.runtime, self.overrides = runtime, overrides
        self.purposes: set[str] = set()
        self.libraries: dict[str, Library | None] = {}
        self.searching: set[str] = set()
        self.loading = 0

    def enable(self, *purposes: str) -> None:
        """Apply the patches for these purposes from now on, and to what is loaded already."""
        new = set(purposes) - self.purposes
        self.purposes |= new
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        for package in PACKAGES.keys() & sys.modules.keys() if new else ():
            library = self.library(package)
            for name in filter(sys.modules.get, library.by_module if library else ()):
                if library and name.partition(".")[0] == package:
                    library.patch(name, sys.modules[name], new)

    def library(self, module: str) -> "Library | None":
        package = module.partition(".")[0]
        if package in PACKAGES and package not in self.libraries:
            self.libraries[package] = None
            with tolerate(Exception, f"cannot patch {package}"):
                kind = library_class(package)
                if skipped_names(os.environ).isdisjoint([package, kind.name]):
                    self.libraries[package] = kind(self.runtime)
        return self.libraries.get(package)

    def problems(self) -> "list[str]":
        """Name the patches that are missing from libraries that the job has loaded."""
        loaded = [(package, each) for package, each in list(self.libraries.items()) if each]
        return [text for package, each in loaded for text in each.problems(package, self.purposes)]

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if self.overrides.has_news:
            self.runtime.follow_environment()
        library = self.library(name)
        if not library or ("." in name and name not in library.by_module) or name in self.searching:
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        self.searching.add(name)  # other finders of this kind ask all finders in turn, as we do
        try:
            spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        finally:
            self.searching.discard(name)
        loader: Any = spec and spec.loader
        if getattr(loader, "name", None) == name:  # a loader that serves only this module
            self.wrap(loader, library)
        return spec

    def wrap(self, loader: "Any", library: "Library") -> None:
        execute = loader.exec_module

        @hidden_from_warnings
        def exec_module(module: "Any") -> None:
            vars(loader).pop("exec_module", None)  # the module keeps its loader, and may be pickled
            if library.counts_the_mask and "." not in loader.name:
                with tolerate(Exception, "cannot follow the job's mask"):
                    self.runtime.fit_mask()
            self.loading += 1
            try:
                execute(module)
            finally:
                self.loading -= 1
            library.patch(loader.name, module, self.purposes)
            if not self.loading:  # a library that is half loaded must not be asked for its size
                self.runtime.report()

        if getattr(execute, "__code__", None) is not exec_module.__code__:  # we may be asked twice
            loader.exec_module = exec_module
