"""A NumPy reduction is applied to tensors in a loss.

## What goes wrong

It works on an eager tensor, so a quick test passes. It raises once the training step is traced, and
no gradient flows through it in any mode.

```python
import numpy as np
import tensorflow as tf


@tf.function
def masked_loss(y_true, y_pred):
    keep = tf.cast(y_true != 0, "float32")
    return tf.reduce_sum(tf.abs(y_pred - y_true) * keep) / np.sum(keep)


print(masked_loss(tf.constant([1.0, 1, 1, 0]), tf.constant([4.1, 5.1, 6.9, 2.6])))  # raises
```

It is an error in code that is known to be traced: a `Loss` subclass, `train_step`, a `tf.function`,
or a function given to `compile` in the same file. It is a warning in any other loss of two
arguments. Files that use `run_eagerly` or `py_function` are not reported.

## Fix

```diff
-    return tf.reduce_sum(tf.abs(y_pred - y_true) * keep) / np.sum(keep)
+    return tf.reduce_sum(tf.abs(y_pred - y_true) * keep) / tf.reduce_sum(keep)
-print(masked_loss(tf.constant([1.0, 1, 1, 0]), tf.constant([4.1, 5.1, 6.9, 2.6])))  # raises
+print(masked_loss(tf.constant([1.0, 1, 1, 0]), tf.constant([4.1, 5.1, 6.9, 2.6])))  # 4.3667
```

`--unsafe-fixes` makes this change to `np.sum` and `np.mean`.

## When to ignore

When the function only ever reports on eager tensors.
"""

import re
from collections.abc import Iterator

from masklint.analysis.call_edits import library_of, reduction_call
from masklint.analysis.findings import finding
from masklint.analysis.frame import Frame
from masklint.analysis.names import STEPS
from masklint.analysis.outline import Function
from masklint.analysis.sketch import Clue
from masklint.analysis.trace import Reduction, Trace
from masklint.finding import Finding, Fix

CLUES = [{Clue.NUMPY_IN_LOSS}]
_EAGER = re.compile(r"run_eagerly|run_functions_eagerly|py_func|numpy_function")


def check(trace: Trace) -> Iterator[Finding]:
    for reduction in trace.reductions:
        operand, frame = reduction.operand, reduction.site.frame
        if reduction.library != "numpy" or frame.caller or operand.library == "array":
            continue
        if not operand.inputs or not (frame.is_loss or frame.scope.name in STEPS):
            continue
        is_traced = _is_traced(frame, trace)
        is_tensor = operand.library in ("tensorflow", "keras")
        is_label = not operand.inputs.isdisjoint(frame.parameters[-2:])
        is_plain_loss = is_tensor and len(frame.parameters) == 2 and frame.instance is None
        if (is_plain_loss or (is_traced and (is_tensor or is_label))) and not _EAGER.search(
            trace.module.vocabulary
        ):
            yield finding(
                reduction.site,
                "NumPy is applied to a tensor in a loss",
                is_error=is_traced,
                label="NumPy cannot read a traced tensor",
                effect="This raises once the step is traced, and never passes a gradient.",
                advice="Use the tensor library's own reduction, such as `keras.ops.sum`.",
                fix=_in_tensor_library(reduction) if is_tensor else None,
            )


def _is_traced(frame: Frame, trace: Trace) -> bool:
    name, lineage = frame.name.rpartition(".")[2], trace.lineage
    if lineage and lineage.is_resolved and frame.enclosing is None:
        return name == "call" if lineage.is_loss else lineage.is_model and name in STEPS
    if isinstance(frame.scope, Function) and "function" in frame.scope.decorators:
        return True
    return name in trace.module.compiled_names


def _in_tensor_library(reduction: Reduction) -> Fix | None:
    call = reduction_call(reduction.site, "numpy")
    if call is None or not re.match(r"\w+\.(sum|mean)\(", reduction.site.text):
        return None
    wanted = "tensorflow" if reduction.operand.library == "tensorflow" else "keras.ops"
    for prefix in ("tf", "tensorflow", "ops", "keras.ops"):
        if library_of(reduction.site, prefix) == wanted:
            name = f"{prefix}.{'reduce_' * (wanted == 'tensorflow')}{reduction.kind}"
            text = name + reduction.site.text[reduction.site.text.index("(") :]
            return Fix(f"Use `{name}`", (reduction.site.replaced(text),))
    return None
