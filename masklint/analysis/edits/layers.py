"""Fixes that swap one of Keras' layers for its twin in `masklint.layers`."""

import ast

from masklint.analysis.edits.expressions import built, replacing
from masklint.analysis.facts.events import LayerCall
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.trace import Trace
from masklint.analysis.facts.values import Builtin
from masklint.analysis.index.outline import Import, Module
from masklint.analysis.keras.table import DROP_INS
from masklint.finding import Edit, Fix
from masklint.sources.releases import ALL_VERSIONS, Behaviour, can_rely_on


def layer_called_at(trace: Trace, site: Site) -> Builtin | None:
    layers = (call.layer for call in trace.all(LayerCall) if call.site == site)
    return next((layer for layer in layers if isinstance(layer, Builtin)), None)


def has_twin(trace: Trace, layer: Builtin | None) -> bool:
    """Whether `masklint.layers` has this layer, and runs on the project's Keras."""
    if layer is None or layer.name not in DROP_INS or layer.kind.library != "keras":
        return False
    is_newest = trace.versions == ALL_VERSIONS and layer.kind.spelling.startswith("keras.")
    return is_newest or can_rely_on(Behaviour.RUNS_OUR_LAYERS, trace.versions)


def twin_advice(layer: Builtin, opening: str = "Use") -> str:
    return (
        f"{opening} `masklint.layers.{layer.name}`, which has the same arguments and weights. "
        "The model then needs masklint to run and to load."
    )


def swapped(trace: Trace, layer: Builtin | None) -> Fix | None:
    if layer is None or not has_twin(trace, layer) or not trace.is_here(layer.site):
        return None
    node, options = layer.site.node, layer.options
    # A subclass, a wrapped layer that mixes steps, or another layout would not be covered.
    is_plain = not options.is_open and not options.has("data_format")
    inner = options.value("layer")
    if layer.name == "TimeDistributed":
        is_plain &= isinstance(inner, Builtin) and inner.name == "Dense"
    if not (is_plain and isinstance(node, ast.Call)):
        return None
    name, imports = layer.site.at(node.func), _import_of_layers(trace.module)
    if imports is None or name.text.rpartition(".")[2] != layer.name:
        return None
    edit = replacing(name, built(f"masklint.layers.{layer.name}"))
    return Fix(
        f"Use `masklint.layers.{layer.name}`, and need masklint at run time", (*imports, edit)
    )


def _import_of_layers(module: Module) -> tuple[Edit, ...] | None:
    """The edit that imports them, none if the file does already, or None if it cannot."""
    bindings = module.bindings.get("masklint", [])
    if not all(isinstance(one, Import) and one.parts == ("masklint",) for one in bindings):
        return None
    imports = [node for node in module.body if isinstance(node, ast.Import | ast.ImportFrom)]
    if any(
        alias.name == "masklint.layers" and not alias.asname
        for node in imports
        for alias in node.names
    ):
        return ()
    # After Keras' own import, so that whatever chooses the backend still comes first.
    anchor = next((node for node in imports if "keras" in ast.unparse(node)), None)
    if anchor is None or anchor.end_lineno is None:
        return None
    end = len(module.source.lines[anchor.end_lineno - 1])
    line = "import masklint.layers  # The model now needs masklint to run and to load."
    return (Edit(module.source.span(anchor.end_lineno, end, anchor.end_lineno, end), f"\n{line}"),)
