"""A model that is audited through its own `train_step`, since `model(x)` is not what it trains."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from masklint.runtime.data.batch import Batch
from masklint.runtime.data.readings import Hints
from masklint.runtime.subjects.conditions import disarmed
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.model import ModelSubject, as_fit_packs
from masklint.runtime.subjects.routines.root import watch_outputs, watch_step
from masklint.runtime.subjects.state import preserved, reachable
from masklint.runtime.subjects.subject import RunFailed, Step, Subject
from masklint.runtime.subjects.tracing import Call, Routine, Tracer


class StepSubject(ModelSubject):
    """Only the step knows which arrays are targets, so all of them count as its inputs."""

    takes_gradients = True

    def __init__(self, framework: Framework, model: Any) -> None:
        super().__init__(framework, model)
        self.modes = (False, True) if self.overrides("test_step") else (True,)
        self._routines = {
            training: Routine(name, getattr(model, name))
            for training, name in ((False, "test_step"), (True, "train_step"))
        }

    @property
    def step_modes(self) -> tuple[bool, ...]:
        return self.modes

    def declarations(self, hints: Hints, batch: Batch) -> Hints:
        return Subject.declarations(self, hints, batch)

    def build(self, batches: Iterable[Batch]) -> None:
        """As `fit` does. On TensorFlow it takes a step, and elsewhere it calls the model."""
        for batch in batches:
            data = batch.data(self.framework.feed)
            with disarmed(self.framework, reachable(self.model), []), suppress(Exception):
                if self.framework.backend.name != "tensorflow":
                    self.model(data[0])
                    return
                with self.framework.backend.eagerly():
                    self.model.train_step(as_fit_packs(*data))
                self.model.reset_metrics()
                return

    def _call(self, tracer: Tracer) -> None:
        def run(data: Any) -> None:
            self._run_step(data, tracer.training, traced=False)

        data = tracer.batch.data(self.framework.feed)
        watch_outputs(tracer, self._routines[tracer.training], run, data)

    def _step(self, tracer: Tracer, traced: bool) -> Step:
        run = partial(self._run_step, training=tracer.training, traced=traced)
        data = tracer.batch.data(self.framework.feed)
        step: Step = watch_step(tracer, self._routines[tracer.training], run, data)
        return step


def as_inputs(batch: Batch) -> Batch:
    return replace(batch, fields=tuple(replace(field, role="x") for field in batch.fields))


def needs_its_step(subject: StepSubject, batches: list[Batch]) -> bool:
    """Whether the step does anything else with x than to call the model on it.

    The batches differ in size, since a step may run at one size only.
    """
    framework, model = subject.framework, subject.model
    plain = ModelSubject(framework, model)
    with preserved(framework, model):
        subject.prepare()
        for batch in batches:
            with suppress(RunFailed):
                calls = subject.forward(batch, True, ()).root.children
                return not any(call.layer is model and _takes_x(call, batch) for call in calls)
        for batch in batches:  # The step fails. If the model runs, its audit can say why.
            with suppress(RunFailed):
                plain.forward(batch, False, ())
                return False
    return True


def _takes_x(call: Call, batch: Batch) -> bool:
    given = [snapshot.values for snapshot in call.inputs if snapshot.values is not None]
    numbers = [f.array for f in batch.inputs if f.array.dtype.kind in "biuf" and not f.is_ragged]
    return len(given) == len(numbers) and all(
        any(a.shape == b.shape and np.allclose(a, b, equal_nan=True) for b in given)
        for a in numbers
    )
