"""Where a script hands data to a model: `fit`, `evaluate`, `predict`, or a loop of its own."""

import inspect
import os
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import chain, islice
from types import FrameType
from typing import Any, NoReturn
from unittest.mock import patch
from weakref import WeakKeyDictionary

import numpy as np

from masklint.runtime.data.datasets import read_data
from masklint.runtime.data.nested import leaves, map_leaves
from masklint.runtime.subjects.code import is_installed, source_place
from masklint.runtime.subjects.framework import loaded
from masklint.runtime.subjects.loading.imports import after_import
from masklint.runtime.subjects.loading.loops import Moment, backward_step, tape_step
from masklint.runtime.subjects.state import is_variable

_MOST_USES = 4  # Of `evaluate`, and of `predict`, that are kept in case no training follows.
_KEPT_BATCHES = 8


@dataclass(frozen=True)
class Stop:
    kind: str  # Such as "`fit`" or "training loop".
    place: str  # Such as "train.py:40".
    # The model and its x, y and sample_weight, or a function and its arguments.
    load: Callable[[], tuple[Any, tuple[Any, ...]]]
    is_function: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # For the audit's options.


class _Traced(BaseException):
    """A tape was opened in a graph, where tensors have no values."""


class Stops:
    """Calls `arrive` at the chosen call, or else at the first training of any kind."""

    def __init__(self, chosen: tuple[str, int] | None, arrive: Callable[[Stop], NoReturn]) -> None:
        self.chosen, self.arrive = chosen, arrive
        self.counts = Counter[str]()
        self.passed: dict[str, list[Stop]] = {"evaluate": [], "predict": []}
        self._patches = ExitStack()

    @contextmanager
    def watching(self) -> Iterator[None]:
        actions: dict[str, Callable[[Any], None]] = {
            "keras": self._in_keras,
            "tf_keras": self._in_keras,
            "tensorflow": self._in_tensorflow,
            "torch": self._in_torch,
        }
        with self._patches, after_import(actions):
            yield

    def _wrap(self, owner: Any, name: str, instead: Callable[..., Any]) -> None:
        """`instead` gets the original and its arguments. An audit's own calls are left alone."""
        original = getattr(owner, name, None)
        if original is None:
            return

        @wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return (
                original(*args, **kwargs) if _is_auditing() else instead(original, *args, **kwargs)
            )

        self._patches.enter_context(patch.object(owner, name, wrapper))

    def _in_keras(self, keras: Any) -> None:
        for kind in ("fit", "train_on_batch", *self.passed):
            self._wrap(keras.Model, kind, partial(self._called, keras, kind))
        for method in ("save", "save_weights", "export"):
            self._wrap(keras.Model, method, self._save)
        self._wrap(keras.Model, "load_weights", self._load_weights)
        # `tf.keras` is a second set of modules, with names of its own for the same functions.
        for module in (keras.models, keras.saving, loaded("keras._tf_keras.keras.models")):
            self._wrap(module, "save_model", self._save)

    def _called(self, keras: Any, kind: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        call = inspect.signature(original).bind(*args, **kwargs)
        given, model = call.arguments, args[0]
        data = [given.get(name) for name in ("x", "y", "sample_weight")]
        settings = {name: given.get(name) for name in ("batch_size", "class_weight")}
        settings["is_preprocessed"] = True  # A keras-hub task has done that on the way here.
        stop = Stop(f"`{kind}`", _users_place(), lambda: (model, tuple(data)), False, settings)
        self.counts[kind] += 1
        is_training = kind not in self.passed
        if self.chosen == (kind, self.counts[kind]) or (is_training and not self.chosen):
            self.arrive(stop)
        if kind == "fit":
            return _skipped_fit(keras, model, data)
        if not is_training and len(self.passed[kind]) < _MOST_USES:
            if inspect.isgenerator(data[0]):  # It can be read once only, and the script needs it.
                first = list(islice(data[0], _KEPT_BATCHES))
                given["x"], data[0] = (batch for batch in chain(first, data[0])), iter(first)
            self.passed[kind].append(stop)
        return original(*call.args, **call.kwargs)

    def _save(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Behind a `fit` that was skipped, untrained weights must not replace trained ones."""
        return None if self.counts["fit"] else original(*args, **kwargs)

    def _load_weights(self, original: Any, model: Any, filepath: Any, *args: Any, **kw: Any) -> Any:
        was_not_saved = self.counts["fit"] and not os.path.exists(str(filepath))
        return None if was_not_saved else original(model, filepath, *args, **kw)

    def _in_torch(self, torch: Any) -> None:
        def backward(original: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.chosen:
                load = partial(backward_step, Moment.of(_caller()))
                self.arrive(Stop("training loop", _users_place(), load, True))
            return original(*args, **kwargs)

        self._wrap(torch, "save", self._save)
        self._wrap(torch.Tensor, "backward", backward)

    def _in_tensorflow(self, tf: Any) -> None:
        self._wrap(tf.saved_model, "save", self._save)
        for owner in (tf.train.Checkpoint, tf.train.CheckpointManager):
            for method in ("save", "write"):
                self._wrap(owner, method, self._save)
        if self.chosen:
            return
        entries = WeakKeyDictionary[Any, Moment]()
        outermost: list[Any] = []

        def call(original: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
            """Run a `tf.function` again as Python if it turns out to open a tape."""
            if outermost or not tf.executing_eagerly():
                return original(function, *args, **kwargs)
            with ExitStack() as stack:
                outermost.append(function)
                stack.callback(outermost.clear)
                with suppress(_Traced):
                    return original(function, *args, **kwargs)
                stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
                tf.config.run_functions_eagerly(True)
                args, kwargs = map_leaves(
                    lambda v: tf.constant(v) if isinstance(v, np.ndarray) else v, (args, kwargs)
                )
                return original(function, *args, **kwargs)

        def enter(original: Any, tape: Any) -> Any:
            if tf.executing_eagerly():
                entries[tape] = Moment.of(_caller())
            elif outermost and not tf.config.functions_run_eagerly():
                raise _Traced
            return original(tape)

        def gradient(original: Any, tape: Any, target: Any, sources: Any, *a: Any, **k: Any) -> Any:
            if tape in entries and all(map(is_variable, leaves(sources))):
                load = partial(tape_step, entries[tape], _caller(), target)
                self.arrive(Stop("training loop", _users_place(), load, True))
            return original(tape, target, sources, *a, **k)

        self._wrap(type(tf.function(len)), "__call__", call)
        self._wrap(tf.GradientTape, "__enter__", enter)
        self._wrap(tf.GradientTape, "gradient", gradient)


def _skipped_fit(keras: Any, model: Any, data: list[Any]) -> Any:
    """Leave the model built, and give the script a history of one epoch to print or plot."""
    with suppress(Exception):
        if not model.built:
            keras.Model.predict_on_batch(model, read_data(*data)[0].data(lambda f: f.array[:2])[0])
    history = keras.callbacks.History()
    history.history, history.epoch = defaultdict(lambda: [0.0], loss=[0.0]), [0]
    vars(model)["history"] = history
    return history


def _frames() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def _is_auditing() -> bool:
    return any(frame.f_globals.get("__name__") == "masklint.runtime.auditor" for frame in _frames())


def _caller() -> FrameType:
    return next(frame for frame in _frames() if frame.f_globals is not globals())


def _users_place() -> str:
    frames = (frame for frame in _frames() if not is_installed(frame.f_code.co_filename))
    frame = next(frames, None) or _caller()
    return source_place(frame.f_code.co_filename, frame.f_lineno)
