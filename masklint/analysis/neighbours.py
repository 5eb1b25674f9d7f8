"""The files that work together with a module, and the places in them that pad data.

Data often reaches a model by a way that cannot be followed, such as a file on disk. That the same
program pads some data is then the only link, and makes a finding likely rather than certain.
"""

import os
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from masklint.analysis.index.outline import Function, Import, Module, Scope
from masklint.analysis.index.project import Project
from masklint.analysis.keras.implied import implied_versions
from masklint.analysis.keras.table import LAYERS, Job
from masklint.analysis.paddings import PADDERS, may_pad, paddings_in
from masklint.analysis.paddings import NearbyPadding as NearbyPadding
from masklint.sources.releases import ALL_VERSIONS, KERAS_2

_MAX_FILES = 12
_MAX_ASKED = 500
_SMALL_PROJECT = 40  # Files. All of such a project is taken to serve one purpose.
_IMPORT = re.compile(
    r"(?m)^ *(?:lazy +)?(?:from +([\w.]+) +import +(\([^)]*|.*)|import +([\w., ]+))"
)
_TRAINS = (".fit(", ".fit_generator(", ".train_on_batch(", "GradientTape", "tuner.search(")
_FEEDING_WORDS = ("fit", "fit_generator", "train_on_batch", "GradientTape", "predict", "tuner")
_KEEP_TO_ONE_STEP = (Job.BASE, Job.PROJECT, Job.ACTIVATE, Job.KEEP_ZERO, Job.SHIFT, Job.MERGE)
_MAY_MEET_PADDING = [f"{name}(" for name, one in LAYERS.items() if one.job not in _KEEP_TO_ONE_STEP]
_BUILDS_MODEL = re.compile(r"\b(Embedding|LSTM|GRU|Conv1D|Dense)\(")
_READS = r"\b(loads?|loadtxt|open|read_pickle|read_csv|File)\("
_WRITES = r"\b(dump|save(z|z_compressed|txt)?|to_pickle|to_csv|write|create_dataset)\("
_WRITING_WORDS = ("pad_sequences", "save", "savez", "savez_compressed", "dump", "create_dataset")
_DATA_FILE = r"""[/"']([\w-]+)[\w.-]*\.(?:np[yz]|pkl|pickle|h5|hdf5|data)["']"""
_IMPORTS_BY_NAME = r"\b(import_module|__import__)\("
_CALLS_BY_NAME = r"\b(getattr|getmembers|eval|globals|locals|vars)\(|__dict__"
_SAVED = r"""[/"']([\w.-]+\.(?:keras|h5|hdf5))["']"""


class Neighbours:
    """Files are searched as text, and parsed only once they are known to matter."""

    def __init__(self, module: Module, project: Project) -> None:
        self._module, self._project = module, project

    def _mentioning(self, word: str) -> list[str]:
        """The other files that hold a word, nearest first."""
        own = self._module.path
        found = self._project.mentioning(word)  # In order, so the nearest lie around our own place.
        place = bisect_left(found, own)
        paths = [
            one for one in found[max(place - _MAX_FILES, 0) : place + _MAX_FILES + 1] if one != own
        ]
        return sorted(paths, key=lambda path: -len(os.path.commonpath([path, own])))[:_MAX_FILES]

    def _parsed(self, paths: Iterable[str]) -> list[Module]:
        loaded = map(self._project.load, dict.fromkeys(paths))
        return [one for one in loaded if isinstance(one, Module)]

    def callers_of(self, name: str) -> list[Module]:
        """The other modules that call a name of this one, and not their own of that name."""
        codes = {path: self._project.code_at(path) for path in self._mentioning(name)}
        return self._parsed(
            path
            for path, code in codes.items()
            if f"{name}(" in code and f"class {name}(" not in code and f"def {name}(" not in code
        )

    def _imports_of(self, path: str, holding: str = "") -> Iterator[str]:
        """The files that may be meant by a file's imports, or by those that hold some text."""
        for package, names, plain in _IMPORT.findall(self._project.code_at(path)):
            if holding not in f"{package} {names} {plain}":
                continue
            spellings = [package] if package else re.findall(r"(?:^|,) *([\w.]+)", plain)
            if package and self._project.files_for(path, package):
                inner = re.findall(r"\b[a-z]\w*", names)[:8]
                spellings += (package + "." * bool(package.strip(".")) + name for name in inner)
            for spelling in spellings:
                yield from self._project.files_for(path, spelling)

    def _importers_of(self, path: str) -> list[str]:
        name = _module_name(path)
        if not (path.endswith(".py") and name.isidentifier()):
            return []
        # A script that adds to `sys.path` imports a file that no root leads to.
        by_path = re.compile(rf"sys\.path(?s:.*)(from|import) {name}\b")
        return [
            one
            for one in self._mentioning(name)
            if path in self._imports_of(one, name) or by_path.search(self._project.code_at(one))
        ]

    def may_lead_to(self, statement: Import, is_wanted: Callable[[str], bool]) -> bool:
        """Whether an import is from a file with some text, or from a package that may have it."""
        if self._project.is_library(statement):
            return False
        dots, parts = "." * statement.level, statement.parts
        for spelling in (dots + ".".join(parts[:-1]), dots + ".".join(parts)):
            for path in self._project.files_for(self._module.path, spelling) if spelling else ():
                code = self._project.code_at(path)
                if code and (
                    is_wanted(code)
                    or (
                        path.endswith("__init__.py")
                        and parts
                        and f" {parts[-1]}" in code
                        and parts[-1][0].isupper()
                        and "mbed" in parts[-1]
                    )
                ):
                    return True
        return False

    def may_pad(self, module: Module) -> bool:
        return any(name in module.source.code for name in PADDERS)

    def _feeds(self, path: str) -> bool:
        """Whether it trains a model, or pads data and asks one. Tests seldom use real data."""
        code = self._project.code_at(path)
        if not any(map(code.__contains__, (*_TRAINS, ".predict("))) or _is_test(path):
            return False
        code = _without_docstrings(code)
        asks = ".predict(" in code and any(map(code.__contains__, ("pad", *PADDERS)))
        return asks or any(map(code.__contains__, _TRAINS))

    @cached_property
    def _trainers(self) -> list[str] | None:
        """The files that may give a model data, or None if there are too many to ask each."""
        mentioning = self._project.mentioning
        found = {path for word in _FEEDING_WORDS for path in mentioning(word)[:_MAX_ASKED]}
        paths = sorted(path for path in found if not _is_test(path))
        return None if len(found) >= _MAX_ASKED or len(paths) > 3 * _MAX_FILES else paths

    @cached_property
    def _is_small_project(self) -> bool:
        return bool(self._trainers) and len(self._project.mentioning("import")) <= _SMALL_PROJECT

    def _may_be_in_a_program(self) -> bool:
        """Few files of a library train anything, and asking those is quicker than a search."""
        own, trainers = self._module.path, self._trainers
        if trainers is None or own in trainers or self._is_small_project:
            return True
        names = (_module_name(own), f".{os.path.basename(os.path.dirname(own))} import")
        return any(
            any(map(self._project.code_at(path).__contains__, names)) and self._feeds(path)
            for path in trainers
        )

    @cached_property
    def _program(self) -> list[str]:
        """This file and those that use it, or nothing if none of them gives a model data."""
        own, code_at = self._module.path, self._project.code_at
        paths = [own, *self._importers_of(own)] if self._may_be_in_a_program() else [own]
        feeders = list(filter(self._feeds, paths))
        if not feeders:  # A package's `__init__` or a factory may stand between the two.
            further = [one for path in paths[1:3] for one in self._importers_of(path)]
            feeders = list(filter(self._feeds, further))
        if not feeders and (".compile(" in code_at(own) or self._is_small_project):
            # A helper in another file may call `fit`.
            feeders = [one for one in paths if any(map(self._feeds, self._imports_of(one)))]
        if not feeders and len(paths) == 1 and self._is_small_project:
            # A script may import its model by a name that it is given.
            scripts = filter(self._feeds, self._trainers or ())
            feeders = [one for one in scripts if re.search(_IMPORTS_BY_NAME, code_at(one))]
        paths += feeders
        paths += [one for path in feeders[:4] if path != own for one in self._importers_of(path)]
        return list(dict.fromkeys(paths))[:_MAX_FILES] if feeders else []

    @cached_property
    def importers(self) -> list[Module]:
        return self._parsed(self._program[1:])

    def names_leading_here(self, importer: Module) -> set[str]:
        """The names by which an importer may reach this module's code."""
        between = (one for one in (self._module, *self.importers) if one is not importer)
        names = {
            name
            for one in between
            for name, bindings in one.bindings.items()
            if not isinstance(bindings[-1], Import)
        }
        aliases = ((name, bindings[-1]) for name, bindings in importer.bindings.items())
        return names | {
            name for name, one in aliases if isinstance(one, Import) and names & set(one.parts[-1:])
        }

    def leave_unused(self, scope: Scope) -> bool:
        """Whether other files use this module, and nothing can call this function of it."""
        if not isinstance(scope, Function) or scope.decorators:
            return False
        if scope.parent is not self._module or not self.importers:
            return False
        codes = [self._project.code_at(path) for path in self._program]
        if any(re.search(_CALLS_BY_NAME, code) for code in codes):
            return False
        uses = re.findall(rf"(?<![\w.]){scope.name}\b", self._module.source.code)
        return len(uses) == 1 and not self._mentioning(scope.name)

    def paddings(self) -> list[NearbyPadding]:
        code = _without_docstrings(self._module.source.code)
        if not any(map(code.__contains__, _MAY_MEET_PADDING)):
            return []
        if not self._program:
            return self._paddings_of([self._module.path], by_hand_too=False)
        paths = [*self._program, *(one for path in self._program for one in self._imports_of(path))]
        found = self._paddings_of(paths, by_hand_too=True)
        if any(not one.is_for_use for one in found):
            return found
        # Another script may pad the data and save it.
        for path in self._writers_for(paths):
            found += self._paddings_of([path, *self._imports_of(path)], by_hand_too=True)
        return found

    def _writers_for(self, paths: list[str]) -> Iterator[str]:
        """The scripts that may save a file which a program reads."""
        read = "".join(map(self._project.code_at, paths))
        if not re.search(_READS, read):
            return
        folder, names = os.path.dirname(self._module.path), set(re.findall(_DATA_FILE, read))
        candidates = (path for word in _WRITING_WORDS for path in self._mentioning(word))
        for path in dict.fromkeys(candidates):
            code = self._project.code_at(path)
            saved = set(re.findall(_DATA_FILE, code))
            is_near = os.path.dirname(path) == folder or (
                self._is_small_project and not (names and saved)
            )
            is_linked = is_near or names & saved
            if is_linked and re.search(_WRITES, code) and not _BUILDS_MODEL.search(code):
                yield path

    @cached_property
    def is_on_keras_2(self) -> bool:
        """Whether every file that uses this one, and tells a version, runs only on Keras 2."""
        return set(map(implied_versions, self.importers)) - {ALL_VERSIONS} == {KERAS_2}

    def paddings_after_loading(self) -> list[NearbyPadding]:
        """How data is padded by the code that loads a model which this program saves."""
        own, project = self._module.path, self._project
        names = {
            name for path in self._program for name in re.findall(_SAVED, project.code_at(path))
        }
        found: list[NearbyPadding] = []
        for path in (own, *self._mentioning("load_model")) if names else ():
            code = project.code_at(path)
            if "load_model(" in code and names.intersection(re.findall(_SAVED, code)):
                paddings = self._paddings_of([path], by_hand_too=False)
                trains = ".fit" in code  # Then only what is padded row by row can be for use.
                found += (one for one in paddings if one.is_for_use or not trains)
        return found

    def _paddings_of(self, paths: list[str], by_hand_too: bool) -> list[NearbyPadding]:
        found: list[NearbyPadding] = []
        for path in dict.fromkeys(paths):
            if may_pad(self._project.code_at(path), by_hand_too):
                for module in self._parsed([path]):
                    found += paddings_in(module, by_hand_too)
        return found


def _module_name(path: str) -> str:
    name = os.path.splitext(os.path.basename(path))[0]
    return os.path.basename(os.path.dirname(path)) if name == "__init__" else name


def _is_test(path: str) -> bool:
    return re.fullmatch(r"test_\w+\.py|\w+_test\.py", os.path.basename(path)) is not None


def is_unit_test(module: Module) -> bool:
    """A file that is only named like a test may be the script that evaluates a model."""
    return _is_test(module.path) and "TestCase" in module.source.code


def _without_docstrings(code: str) -> str:
    return "".join(code.split('"""')[::2])
