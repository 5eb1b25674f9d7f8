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

It is an error when both kinds of data are seen to reach the model. It is a warning when the model
is saved to a file, and the code that loads a file of that name pads on the other side.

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

from masklint.analysis.facts.origins import Padding
from masklint.analysis.facts.sites import Site
from masklint.analysis.facts.tensors import Way
from masklint.analysis.facts.trace import Trace
from masklint.analysis.findings import finding
from masklint.analysis.neighbours import Neighbours
from masklint.finding import Finding, Note

ACROSS_FILES = True
_OPTIONS: dict[str | None, str] = {"left": "pre", "right": "post"}
_OTHER_SIDE = "this pads on the other side"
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
                is_here = trace.is_here(other.site) and trace.is_here(entry)
                note = other.site.note(_OTHER_SIDE)
                is_error = other.is_certain and trained[0].is_certain
                yield _finding(other.site if is_here else entry, trained[0], note, is_error)
                break
            if len(sides) == 1:
                served = Neighbours(trace.module, trace.project).paddings_after_loading()
                if served and all(one.side and one.side not in sides for one in served):
                    note = served[0].note._replace(text=_OTHER_SIDE)
                    yield _finding(entry, trained[0], note, is_error=False)
                    break


def _finding(place: Site, trained: Padding, other: Note, is_error: bool) -> Finding:
    return finding(
        place,
        f"the model is trained with padding on the {trained.side}, "
        f"and used with it on the {'left' if trained.side == 'right' else 'right'}",
        is_error=is_error,
        label="the model has no mask, so the side matters",
        effect="The model is given input of a kind that it never saw in training.",
        advice=f'Pad with `padding="{_OPTIONS[trained.side]}"` everywhere.',
        notes=[trained.site.note("the training data is padded here"), other],
    )
