"""A model with no mask is trained with padding on one side, and used with it on the other.

## What goes wrong

Without a mask, a model learns where the padding is. `pad_sequences` pads on the left unless it is
told otherwise, so a call that leaves `padding="post"` out gives the model input that it has never
seen. Here the first step of the same sequence is 2 in training and 0 in use.

```python
import keras
from keras import layers
from keras.utils import pad_sequences

rows = [[[2.0], [4.0]]]
model = keras.Sequential([keras.Input((3, 1))])
model.add(layers.Flatten())  # noqa: MSK303
model.add(layers.Dense(1, use_bias=False))
model.set_weights([keras.ops.array([[1.0], [0.0], [0.0]])])
model.compile("sgd", "mse")
model.fit(pad_sequences(rows, 3, "float32", "post"), keras.ops.array([[2.0]]), verbose=0)
print(model.predict(pad_sequences(rows, 3, "float32"), verbose=0))  # 0.0
```

It is an error when both kinds of data are seen to reach the model.

## Fix

Pad on the same side everywhere. A mask makes the side matter less: see MSK303.

```diff
-print(model.predict(pad_sequences(rows, 3, "float32"), verbose=0))  # 0.0
+print(model.predict(pad_sequences(rows, 3, "float32", "post"), verbose=0))  # 2.0
```

## When to ignore

When you compare the two sides on purpose.
"""

from collections.abc import Iterator

from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.finding import Finding

ACROSS_FILES = True
_OPTIONS: dict[str | None, str] = {"left": "pre", "right": "post"}
_BLIND_TO_ORDER = (Way.SUM, Way.MEAN, Way.MAX, Way.MIN)


def check(trace: Trace) -> Iterator[Finding]:
    for entry, mixings in trace.unmasked_entries.items():
        sources = (one for m in mixings if m.way not in _BLIND_TO_ORDER for one in m.operand.inputs)
        for source in sorted(sources, key=lambda one: one.name):
            paddings = [padding for padding in source.all_paddings if padding.side]
            trained = [padding for padding in paddings if padding.use == "train"]
            sides = {padding.side for padding in trained}
            other = next((one for one in paddings if one.use and one.side not in sides), None)
            if trained and other:
                yield finding(
                    other.site if trace.is_here(other.site) and trace.is_here(entry) else entry,
                    f"the model is trained with padding on the {trained[0].side}, "
                    f"and used with it on the {other.side}",
                    is_error=other.is_certain and trained[0].is_certain,
                    label="the model has no mask, so the side matters",
                    effect="The model is given input of a kind that it never saw in training.",
                    advice=f'Pad with `padding="{_OPTIONS[trained[0].side]}"` everywhere.',
                    notes=[
                        trained[0].site.note("the training data is padded here"),
                        other.site.note("this pads on the other side"),
                    ],
                )
                break
