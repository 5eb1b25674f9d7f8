"""What the experiments need of the thing under audit: a model, a layer, a step or a function."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Array, Batch
from masklint.runtime.data.readings import Hints
from masklint.runtime.subjects.conditions import Weights, assign, without_noise
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.shortcuts.backbones import remember_backbones
from masklint.runtime.subjects.shortcuts.recurrence import Recurrence
from masklint.runtime.subjects.tracing import Intervention, Trace, Tracer, recurrent_states
from masklint.runtime.subjects.wired_masks import WiredMasks

_MANY_WEIGHTS = 2**23
_SKETCH_SIZE = 8191  # A prime, so that rows and columns of a kernel do not line up in it.


class RunFailed(Exception):
    """The user's code raised. Its exception is the cause."""

    def __init__(self, error: Exception, tracer: Tracer) -> None:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Keras and AutoGraph wrap the message that matters in the call's arguments and a stack.
        marked = [line for line in lines if line.startswith(("\x1b[1m", type(error).__name__))]
        wrapped = len(lines) > 1 and lines[0].startswith("Exception encountered")
        text = marked[-1] if marked else lines[wrapped] if lines else ""
        text = text.replace("\x1b[1m", "").replace("\x1b[0m", "").rpartition("}} ")[2]
        text = text.removeprefix(f"{type(error).__name__}: ")
        super().__init__(f"{type(error).__name__}: {text[:300]}")
        self.call, self.root = tracer.failed, tracer.root
        traceback.clear_frames(error.__traceback__)  # They hold the run's tensors.


@dataclass
class Step:
    """What one test or training step reported and did. Variables are keyed by identity."""

    losses: dict[str, float]  # The total, and each output's. An own step may name its own.
    metrics: dict[str, float] = field(default_factory=dict)
    gradients: dict[int, Array] = field(default_factory=dict)
    updates: dict[int, Array] = field(default_factory=dict)  # Made by anything but an optimizer.

    @property
    def total_loss(self) -> float:
        return self.losses.get("loss", sum(self.losses.values()))


class Subject(ABC):
    """A subclass says how to call its thing in `_call`, and in `_step` if it has a loss."""

    modes: tuple[bool, ...] = (False, True)  # The values of `training` that it can be called with.
    is_whole = True  # False for a layer on its own, whose mask a later layer would need.
    fixed_length = False  # Whether it declares that it takes one length only.
    takes_gradients = False  # Whether its own code may do so in any run.
    without_loss = "there is no compiled loss"

    def __init__(self, framework: Framework, name: str, owner: Any) -> None:
        self.framework, self.name = framework, name
        self.owner = owner  # Everything that it can change is reached from here.
        self.weights = Weights(framework, [], [])
        self.stand_ins = [remember_backbones(framework)]  # Innermost in every run.
        self.wired_masks = WiredMasks(framework)
        self._recurrence = Recurrence(framework)
        self._saved: list[tuple[Any, Array]] = []

    @property
    def layers(self) -> list[Any]:
        return self.framework.sublayers(self.owner)

    @property
    def trainable_weights(self) -> list[Any]:
        return list(getattr(self.owner, "trainable_weights", ()))

    @property
    def is_large(self) -> bool:
        """Whether its arithmetic makes each run costly."""
        try:
            weights = self.trainable_weights
        except ValueError:
            return False  # Keras 2 lists no weights until the model is built.
        return sum(int(np.prod(weight.shape)) for weight in weights) > _MANY_WEIGHTS

    @property
    def step_modes(self) -> tuple[bool, ...]:
        """The values of `training` for which it has a step that computes a loss."""
        return ()

    @property
    def graph_modes(self) -> tuple[bool, ...]:
        """Those whose step training would run as a graph, and that are worth running as one."""
        return ()

    @property
    def dtypes(self) -> set[str]:
        return {str(layer.compute_dtype) for layer in self.layers}

    def loss_functions(self, training: bool) -> list[Any]:
        """The functions and objects whose code computes the loss."""
        return []

    def required_rows(self, given: int) -> int | None:
        """The batch size that it needs, if any. Recurrent state fits what it is `given`."""
        return given if any(getattr(layer, "stateful", False) for layer in self.layers) else None

    def declarations(self, hints: Hints, batch: Batch) -> Hints:
        """Add the values that its layers mask."""
        masking = [layer for layer in self.layers if self.framework.is_a(layer, "Masking")]
        values = [np.asarray(layer.mask_value) for layer in masking]
        declared = tuple(value if value.ndim else value.item() for value in values)
        return Hints(hints.pad_value, hints.side, hints.mask, declared, hints.input_names)

    @property
    def is_built(self) -> bool:
        return all(layer.built for layer in self.layers)

    def build(self, batches: Iterable[Batch]) -> None:
        """Create the weights with the first batch that runs, and with real random draws."""
        for batch in batches:
            # A failure comes up again in the first watched run, which can explain it.
            with self.framework.backend.without_gradients(), suppress(Exception):
                self._call(Tracer(self.framework, batch, self.modes[0], records=False))
                return

    def try_out(self, batches: Iterable[Batch]) -> None:  # noqa: B027
        """Learn what only a first run can show. Call this only where its state is `preserved`."""

    def prepare(self) -> None:
        """Get ready for experiments. Call this only where its state is `preserved`."""
        self.weights = Weights(self.framework, self.trainable_weights, self.layers)
        for layer in self.layers:
            if self.framework.is_a(layer, "Model"):
                layer.input_spec = None  # It would refuse a shorter input that it could run.
        for variable in self._changing_variables():
            # Seeds move on, so that a repeated run shows any draw that is still random.
            if "seed" not in str(getattr(variable, "name", "")):
                values = self.framework.backend.to_numpy(variable)
                self._saved += [] if values is None else [(variable, np.array(values))]

    def _changing_variables(self) -> list[Any]:
        """What a run may change, and so what is put back before the next."""
        fixed = {id(weight) for weight in self.trainable_weights}
        states = [s for layer in self.layers for s in recurrent_states(self.framework, layer)]
        own = [v for v in getattr(self.owner, "variables", ()) if id(v) not in fixed]
        return list({id(variable): variable for variable in own + states}.values())

    def forward(self, batch: Batch, training: bool, interventions: Sequence[Intervention]) -> Trace:
        tracer = self._tracer(batch, training, interventions, records=True)
        cheaply = nullcontext if self.takes_gradients else self.framework.backend.without_gradients
        with self._running(tracer), cheaply():
            self._call(tracer)
        assert tracer.root is not None
        return Trace(tracer.root)

    def step(
        self,
        batch: Batch,
        training: bool,
        interventions: Sequence[Intervention],
        traced: bool = False,
    ) -> Step:
        tracer = self._tracer(batch, training, interventions, records=False)
        with self._running(tracer, traced):
            step = self._step(tracer, traced)
        for variable, before in self._statistics() if training else ():
            now = self.framework.backend.to_numpy(variable)
            if before.dtype.kind == "f" and now is not None:
                step.updates[id(variable)] = sketch(now - before)
        return step

    def _tracer(
        self, batch: Batch, training: bool, interventions: Sequence[Intervention], records: bool
    ) -> Tracer:
        interventions = [*self.stand_ins, *interventions]
        return Tracer(self.framework, batch, training, interventions, records, self.wired_masks)

    def _statistics(self) -> list[tuple[Any, Array]]:
        """The variables whose updates are compared, with their values before each run."""
        return self._saved

    @abstractmethod
    def _call(self, tracer: Tracer) -> None:
        """Run on the tracer's batch. A call that is no Keras layer goes through `tracer.call`."""

    def _step(self, tracer: Tracer, traced: bool) -> Step:
        raise NotImplementedError

    @contextmanager
    def without_metrics(self) -> Iterator[None]:
        """Steps then compute the loss alone."""
        yield

    @contextmanager
    def _running(self, tracer: Tracer, traced: bool = False) -> Iterator[None]:
        for variable, values in self._saved:
            assign(variable, self.framework.to_tensor(values, like=variable))
        with ExitStack() as stack:
            if not traced:  # A trace made under these conditions could outlive the audit.
                stack.enter_context(self.framework.backend.eagerly())
                stack.enter_context(without_noise(self.framework))
                stack.enter_context(self._recurrence.as_graphs())
            stack.enter_context(tracer.watching())
            try:
                yield
            except Exception as error:
                # TensorFlow logs an error for each half-used array that these frames let go of.
                traceback.clear_frames(error.__traceback__)
                raise RunFailed(error, tracer) from error


def sketch(values: Array) -> Array:
    """A few thousand sums that stand for an array of any size. They keep its NaNs."""
    flat = values.reshape(-1)
    whole = len(flat) - len(flat) % _SKETCH_SIZE
    with np.errstate(invalid="ignore", over="ignore"):
        folded = flat[:whole].reshape(-1, _SKETCH_SIZE).sum(0) if whole else flat[:0]
    return np.concatenate([folded, flat[whole:]])
