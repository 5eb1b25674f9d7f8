"""Load the model and the data that the command line names."""

import importlib
import importlib.util
import json
import re
import sys
import traceback
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from masklint.errors import UsageError
from masklint.runtime.data.batch import ROLES
from masklint.runtime.subjects.code import is_installed, signature_of, source_place
from masklint.runtime.subjects.framework import NO_KERAS, import_keras, is_from_keras

_FRAMEWORKS = ("keras", "tf_keras", "tensorflow", "jax", "torch")


def load_model(target: str, custom_modules: Sequence[str]) -> Any:
    modules = [_import(name) for name in custom_modules]
    if target.endswith(".keras"):
        return _load_saved(_existing(target), modules)
    if target.endswith((".h5", ".hdf5", ".pkl", ".pickle")):
        raise UsageError(f"{target} cannot be loaded safely. Save the model as a .keras file")
    return _evaluate(target, "train.py, model.py:build or model.keras", _is_ready_to_audit)


def is_function(thing: Any) -> bool:
    """Whether this is for `audit_function`: it can be called, and is no layer or loss of Keras."""
    return callable(thing) and not any(map(is_from_keras, type(thing).__mro__))


def _is_ready_to_audit(thing: Any) -> bool:
    """What can be called with no arguments builds the thing to audit."""
    try:
        signature_of(getattr(thing, "forward", thing)).bind()
    except TypeError, ValueError:
        return True
    return not is_function(thing) or hasattr(thing, "trainable_variables")


def load_data(target: str) -> tuple[Any, ...]:
    """x, and y and sample_weight if there are any. A dataset counts as x."""
    if target.endswith(".npz"):
        return _load_arrays(_existing(target))
    data = _evaluate(target, "model.py:sample or data.npz", lambda thing: not callable(thing))
    if not isinstance(data, tuple):
        return (data,)
    if not 1 <= len(data) <= len(ROLES):
        raise UsageError(f"{target} must give x, (x, y), (x, y, sample_weight) or a dataset")
    return data


def load_arguments(target: str, function: Any) -> tuple[Any, ...]:
    """A function's batch. Arrays that are named after its parameters go to those."""
    if target.endswith(".npz"):
        data: Any = _read_npz(_existing(target))
    else:
        data = _evaluate(target, "model.py:sample or data.npz", lambda thing: not callable(thing))
    if isinstance(data, dict):
        names = list(signature_of(getattr(function, "forward", function)).parameters)
        if set(names[: len(data)]) == set(data):
            return tuple(data[name] for name in names[: len(data)])
    if target.endswith(".npz"):
        if all(name.startswith("arr_") for name in data):
            return tuple(data.values())
        return tuple(part for part in load_data(target) if part is not None)
    return data if isinstance(data, tuple) else (data,)


def _existing(path: str) -> Path:
    if not Path(path).is_file():
        raise UsageError(f"no such file: {path}")
    return Path(path)


def run_users_code(what: str, action: Callable[[], Any]) -> Any:
    """Run the user's code, and say in one line where it failed."""
    try:
        return action()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _FRAMEWORKS:
            raise UsageError(NO_KERAS.format(error)) from error
        frames = traceback.extract_tb(error.__traceback__)
        own = (f for f in frames if "__autograph_generated_file" not in f.filename)
        places = [source_place(f.filename, f.lineno) for f in own if not is_installed(f.filename)]
        if isinstance(error, SyntaxError) and error.filename:
            places.append(source_place(error.filename, error.lineno))
        text = error.msg if isinstance(error, SyntaxError) else str(error).strip()
        text = re.sub(r"\x1b\[\d*m", "", text)  # Keras makes part of its message bold.
        place = f" ({places[-1]})" if places else ""
        raise UsageError(f"{what} raised {type(error).__name__}: {text}{place}") from error


def _import(name: str) -> ModuleType:
    """A file is imported as a script would be, with its neighbours in reach, and only once."""
    is_file = name.endswith(".py")
    for folder in [Path.cwd(), *([_existing(name).resolve().parent] if is_file else [])]:
        if str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    if not is_file:
        imported: ModuleType = run_users_code(
            f"importing {name}", lambda: importlib.import_module(name)
        )
        return imported
    path = Path(name).resolve()
    for module_name in (path.stem, str(path)):  # The second, if another module has that name.
        known = sys.modules.get(module_name)
        if known is None:
            break
        if getattr(known, "__file__", None) == str(path):
            return known
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    loader, module = spec.loader, importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    run_users_code(f"importing {name}", lambda: loader.exec_module(module))
    return module


def _evaluate(target: str, expected: str, is_ready: Callable[[Any], bool]) -> Any:
    """The object named by `file:name`, or what it returns if it is a function that makes one."""
    source, _, name = target.rpartition(":")
    if not source or not name.isidentifier():
        raise UsageError(f"expected {expected}, not {target}")
    module = _import(source)
    if not hasattr(module, name):
        raise UsageError(f"{source} defines no `{name}`")
    thing = getattr(module, name)
    return (
        thing
        if is_ready(thing) and not isinstance(thing, type)
        else run_users_code(f"{target}()", thing)
    )


def _load_saved(path: Path, modules: list[ModuleType]) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            version = str(json.loads(archive.read("metadata.json"))["keras_version"])
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, OSError) as error:
        raise UsageError(f"{path} is not a Keras model file") from error
    keras = import_keras("tf_keras" if version.startswith("2.") else "keras")
    if keras.__version__.startswith("3."):
        importlib.import_module("masklint.layers")  # A repaired model holds them.
    # Only what the named modules define: the file must not get at everything they import.
    custom = {
        name: thing
        for module in modules
        for name, thing in vars(module).items()
        if callable(thing) and _is_defined_in(thing, module)
    }
    try:
        return keras.saving.load_model(str(path), custom_objects=custom, safe_mode=True)
    except Exception as error:
        raise UsageError(f"cannot load {path}: {_loading_problem(error)}") from error


def _is_defined_in(thing: Any, module: ModuleType) -> bool:
    home = str(getattr(thing, "__module__", ""))
    return home == module.__name__ or home.startswith(f"{module.__name__}.")


def _loading_problem(error: BaseException) -> str:
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    text = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
    if "safe_mode" in str(error):
        return (
            "it holds a Python lambda, which safe mode does not run. "
            "If you trust it, load it in a function and audit model.py:function"
        )
    if text.startswith(("Could not locate", "Unknown")):
        return f"{text.partition('. ')[0]}. Name the module that defines it with --custom-objects"
    return text[:300]


def _read_npz(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (ValueError, OSError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise UsageError(
            f"{path} is not an .npz file of plain arrays (pickles are not loaded)"
        ) from error


def _load_arrays(path: Path) -> tuple[Any, ...]:
    """Arrays are named `x`, `y` and `sample_weight`, or `x.tokens` for a dict, `x.0` for a list."""
    arrays = _read_npz(path)
    unnamed = {f"arr_{index}": role for index, role in enumerate(ROLES)}
    parts: dict[str, dict[str, Any]] = {role: {} for role in ROLES}
    for name, array in arrays.items():
        role, _, key = unnamed.get(name, name).partition(".")
        if role in parts:
            parts[role][key] = array
        else:
            parts["x"][name] = array
    if not parts["x"] or any("" in part and len(part) > 1 for part in parts.values()):
        raise UsageError(
            f"{path} holds {', '.join(arrays) or 'no arrays'}. Expected x, y and sample_weight, "
            "or names such as x.tokens for a dict and x.0 for a list"
        )

    def assemble(part: dict[str, Any]) -> Any:
        if "" in part or not part:
            return part.get("")
        return (
            [part[key] for key in sorted(part, key=int)] if all(map(str.isdecimal, part)) else part
        )

    return tuple(assemble(part) for part in parts.values())
