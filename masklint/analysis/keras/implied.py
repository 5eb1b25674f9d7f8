"""Which releases of Keras a file's own code leaves possible."""

import re

from masklint.analysis.index.outline import Import, Module, is_conditional
from masklint.sources.releases import ALL_VERSIONS, KERAS_2, KERAS_3, Versions

_IMPORTS_ON_2 = re.compile(
    r"(tf_keras|tensorflow\.python\.keras|tensorflow\.contrib|keras\.engine|keras\.initializations"
    r"|keras_contrib|tensorflow_addons|keras\.preprocessing\.text|keras\.utils\.(np|vis)_utils"
    r"|keras\.layers\.(core|recurrent|embeddings|convolutional|wrappers|merge|normalization)"
    r"|(tensorflow\.)?keras\.(wrappers\.scikit_learn|layers\.(experimental|CuDNN\w+)))\b"
)
_IMPORTS_ON_3 = re.compile(r"(tensorflow\.)?keras\.(ops|src|Layer|random|tree)\b")
# Arguments and methods on which Keras 3 raises. Each is a word to look for, and then a pattern.
_CODE_ON_2 = {
    "batch_input_shape": r"\b(?!Input)[A-Z]\w+\([^()]*\bbatch_input_shape *=",
    "_generator(": r"\.(fit|predict|evaluate)_generator\(",
    "predict_classes": r"\.predict_classes\(",
    "lr": r"\b(Adam|RMSprop|SGD|Adagrad|Adadelta|Nadam|Adamax)\( *lr *=",
    "sample_weight_mode": r"\bsample_weight_mode *=",
    "reset_states": r"(loss|acc|metric|model)\w*\.reset_states\(",
    "Model(input": r"\bModel\(input *=",
}
# Keras 3 took the arithmetic out of `keras.backend`, though not out of `tf.keras.backend`.
_BACKEND_CALL = r"\b{}\.(sum|mean|cast|dot|expand_dims|not_equal)\("


def implied_versions(module: Module) -> Versions:
    imported = {
        name: ".".join(binding.parts)
        for name, bindings in module.bindings.items()
        for binding in bindings
        if isinstance(binding, Import) and not binding.level and not is_conditional(binding)
    }
    spellings, code = imported.values(), module.source.code
    if any(spelling.startswith("keras_core") for spelling in spellings):
        return KERAS_3[:8]  # It was the preview of 3.0.
    patterns = [pattern for word, pattern in _CODE_ON_2.items() if word in code]
    if "torch" in code:  # Its optimizers do take `lr`.
        patterns = [pattern for pattern in patterns if pattern != _CODE_ON_2["lr"]]
    patterns += [_BACKEND_CALL.format(n) for n, full in imported.items() if full == "keras.backend"]
    is_2 = any(map(_IMPORTS_ON_2.match, spellings)) or any(_runs(one, code) for one in patterns)
    if "ImportError" not in code and "keras." in code:  # Old code often imports inside functions.
        is_2 |= any(map(_IMPORTS_ON_2.match, re.findall(r"from (keras\.[\w.]+) import", code)))
    is_3 = any(map(_IMPORTS_ON_3.match, spellings)) or (
        "keras.ops." in code and _runs(r"keras\.ops\.\w+\(", code)
    )
    if is_2 == is_3:
        return ALL_VERSIONS
    return KERAS_2 if is_2 else KERAS_3


def _runs(pattern: str, code: str) -> bool:
    """Whether the pattern is found outside comments."""
    starts = (found.start() for found in re.finditer(pattern, code))
    return any("#" not in code[code.rfind("\n", 0, start) + 1 : start] for start in starts)
