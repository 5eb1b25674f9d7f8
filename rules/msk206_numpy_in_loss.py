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

`--unsafe-fixes` makes this change to `np.sum` and `np.mean` of floats.

## When to ignore

When the function only ever reports on eager tensors.
"""

import re
from collections.abc import Iterator

from masklint.analysis.edits.expressions import name_for, parsed, reduction_call, replacing
from masklint.analysis.facts.sites import Context
from masklint.analysis.facts.tensors import Mixing, Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.analysis.heuristics import STEP_METHODS
from masklint.analysis.index.outline import Function
from masklint.finding import Finding, Fix

_EAGER = re.compile(r"run_eagerly|run_functions_eagerly|py_func|numpy_function")


def check(trace: Trace) -> Iterator[Finding]:
    for mixing in trace.mixings:
        operand, context = mixing.operand, mixing.site.context.stack[-1]
        if mixing.library != "numpy" or operand.content.library == "array" or not operand.inputs:
            continue
        if not (context.is_loss or context.scope.name in STEP_METHODS):
            continue
        is_traced = _is_traced(context, trace)
        is_tensor = operand.content.library in ("tensorflow", "keras")
        is_label = any(one.name in context.parameters[-2:] for one in operand.inputs)
        is_plain_loss = is_tensor and len(context.parameters) == 2 and context.lineage is None
        is_wrong = is_plain_loss or (is_traced and (is_tensor or is_label))
        if is_wrong and not any(map(_EAGER.match, trace.module.vocabulary)):
            yield finding(
                mixing.site,
                "NumPy is applied to a tensor in a loss",
                is_error=is_traced,
                label="NumPy cannot read a traced tensor",
                effect="This raises once the step is traced, and never passes a gradient.",
                advice="Use the tensor library's own reduction, such as `keras.ops.sum`.",
                fix=_in_tensor_library(trace, mixing) if is_tensor else None,
            )


def _is_traced(context: Context, trace: Trace) -> bool:
    name, lineage = context.name.rpartition(".")[2], trace.lineage
    if lineage and lineage.is_resolved and name == context.scope.name:
        return name == "call" if lineage.is_loss else lineage.is_model and name in STEP_METHODS
    if isinstance(context.scope, Function) and "function" in context.scope.decorators:
        return True
    return name in trace.module.compiled_names


def _in_tensor_library(trace: Trace, mixing: Mixing) -> Fix | None:
    call = reduction_call(trace.project, mixing.site, is_method=False)
    if call is None or not re.match(r"\w+\.(sum|mean)\(", mixing.site.text):
        return None
    is_tensorflow = mixing.operand.content.library == "tensorflow"
    prefix = name_for(trace.project, mixing.site, "tensorflow" if is_tensorflow else "keras.ops")
    # Unlike NumPy, TensorFlow does not add up booleans or average whole numbers.
    is_float = mixing.operand.content.dtype == "float" or mixing.operand.content.is_cost
    operand = (
        parsed(call.operand) if prefix and is_float and mixing.way in (Way.SUM, Way.MEAN) else None
    )
    name = "reduce_" * is_tensorflow + mixing.way.value
    node = operand and call._replace(prefix=prefix).renamed(name, operand)
    return Fix(f"Use `{prefix}.{name}`", (replacing(mixing.site, node),)) if node else None
