"""A cure is one exact change, with the words that tell the user to make it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from masklint.runtime.diagnosis.words import name_of
from masklint.runtime.experiments.runs import Change
from masklint.runtime.subjects.alterations import as_class, with_attributes
from masklint.runtime.subjects.framework import Framework
from masklint.runtime.subjects.tracing import Call


@dataclass(frozen=True)
class Cure:
    advice: str
    change: Change


def setting(layer: Any, advice: str, **attributes: Any) -> Cure:
    return Cure(advice, Change(None, partial(with_attributes, layer, **attributes)))


def drop_in(framework: Framework, call: Call) -> Iterator[Cure]:
    """Our layer of the same name, if the layer is exactly one of Keras' own."""
    name = type(call.layer).__name__
    if not framework.is_keras_3 or type(call.layer) is not getattr(
        framework.keras.layers, name, None
    ):
        return
    if kind := getattr(import_module("masklint.layers"), name, None):
        fresh = vars(kind.from_config(call.layer.get_config()))
        advice = (
            f"use `masklint.layers.{name}` for {name_of(framework, call)}, with the same arguments"
        )
        yield Cure(advice, Change(None, partial(as_class, call.layer, kind, fresh)))
