"""A CTC loss is told that every row's labels are as long as the padded batch.

## What goes wrong

CTC takes the number of real labels in each row. Given the width of the batch, it takes the padding
for labels too, and trains the model to write it out. Here the first row is padded with a zero.

```python
import keras
from keras import layers, ops


def ctc_loss(y_true, y_pred):
    rows = ops.ones(ops.shape(y_true)[:1], "int32")
    label_lengths = ops.shape(y_true)[1] * rows
    return ops.ctc_loss(y_true, y_pred, label_lengths, ops.shape(y_pred)[1] * rows, mask_index=3)


labels = keras.utils.pad_sequences([[1], [1, 2]], padding="post")
model = keras.Sequential([layers.Conv1D(4, 1, kernel_initializer="zeros")])
print(ctc_loss(ops.array(labels), model(ops.ones((2, 2, 1))))[0])  # 2.7726
```

It is a warning, and is given only when the program pads some data with zeros.

## Fix

Count each row's real labels. If the frames are padded, give their true lengths as well.
`masklint.losses.MaskedCTC` does both.

```diff
-    label_lengths = ops.shape(y_true)[1] * rows
+    label_lengths = ops.count_nonzero(y_true, axis=1)
-print(ctc_loss(ops.array(labels), model(ops.ones((2, 2, 1))))[0])  # 2.7726
+print(ctc_loss(ops.array(labels), model(ops.ones((2, 2, 1))))[0])  # 1.674
```

## When to ignore

When every row has the same number of labels, as a captcha has.
"""

from collections.abc import Iterator

from masklint.analysis.facts.events import Alignment
from masklint.analysis.facts.tensors import Kind
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.finding import Finding


def check(trace: Trace) -> Iterator[Finding]:
    # TensorFlow stops at a label past the last class, so padding with another value may be right.
    notes = [one.note for one in trace.nearby_paddings if one.is_default and not one.is_for_use]
    for lengths, site in trace.all(Alignment) if notes else ():
        if lengths.kind is Kind.SIZE and lengths.scale.power == 1:
            yield finding(
                site,
                "this CTC loss is given the padded length of the labels",
                is_error=False,
                label="every row gets the same number of labels",
                effect="The model is trained to write out the padding as if it were text.",
                advice="Give it each row's own length, as `count_nonzero(labels, axis=1)` does. "
                "Or use `masklint.losses.MaskedCTC`.",
                notes=notes[:1],
            )
