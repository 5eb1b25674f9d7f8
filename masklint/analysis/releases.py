"""Which releases of Keras a file's own imports leave possible."""

from __future__ import annotations

import re

from masklint.analysis.outline import Import, Module, is_conditional
from masklint.sources.versions import ALL_VERSIONS, KERAS_2, KERAS_3, KERAS_3_15, Versions

_ONLY_2 = re.compile(
    r"(tf_keras|tensorflow\.python\.keras|tensorflow\.contrib|keras\.engine|keras\.initializations"
    r"|keras\.layers\.(core|recurrent|embeddings|convolutional|wrappers|merge|normalization)"
    r"|(tensorflow\.)?keras\.(wrappers\.scikit_learn|layers\.experimental))\b"
)
_ONLY_3 = re.compile(r"(tensorflow\.)?keras\.(ops|src|Layer|random|tree)\b")
# Keras 3 took the arithmetic out of `keras.backend`, though not out of `tf.keras.backend`.
_BACKEND_CALL = r"(?m)^[^#\n]*\b{}\.(sum|mean|cast|dot|expand_dims|not_equal)\("


def implied_versions(module: Module) -> Versions:
    imported = {
        name: ".".join(binding.parts)
        for name, bindings in module.bindings.items()
        for binding in bindings
        if isinstance(binding, Import) and not binding.level and not is_conditional(binding)
    }
    spellings, code = imported.values(), module.source.code
    if any(spelling.startswith("keras_core") for spelling in spellings):
        return (KERAS_3_15,)
    is_2 = any(map(_ONLY_2.match, spellings)) or any(
        re.search(_BACKEND_CALL.format(name), code)
        for name, spelling in imported.items()
        if spelling == "keras.backend"
    )
    if "ImportError" not in code and "keras." in code:  # Old code often imports inside functions.
        is_2 |= any(map(_ONLY_2.match, re.findall(r"from (keras\.[\w.]+) import", code)))
    is_3 = any(map(_ONLY_3.match, spellings)) or (
        "keras.ops." in code and re.search(r"(?m)^[^#\n]*\bkeras\.ops\.\w+\(", code) is not None
    )
    if is_2 == is_3:
        return ALL_VERSIONS
    return (KERAS_2,) if is_2 else KERAS_3
