"""Trains with every private name of Keras, TensorFlow and torch gone, and prints "same"."""

import importlib
import sys

import keras
import numpy as np

GONE = {"keras.src.backend.common.masking": None}
if keras.backend.backend() == "tensorflow":
    import tensorflow as tf

    GONE |= {"tensorflow.python.eager.record": None, "tensorflow.compat.v2.__internal__": None}
    del tf.raw_ops.InplaceUpdate
elif keras.backend.backend() == "torch":
    import torch

    torch.ops.mkldnn = object()

# Keras and TensorFlow have imported them already, and go on working.
before = {name: sys.modules.get(name) for name in GONE}
sys.modules.update(GONE)
losses = importlib.import_module("masklint.losses")
sys.modules.update(before)
models, support = (importlib.import_module(f"losses.{name}") for name in ("models", "support"))
assert sys.modules["masklint.internals"].get_keras_mask.__module__.startswith("masklint")

for mode in support.MODES[:3]:
    for width in (0, 5):
        problem = support.Problem.draw(3, 77, 2503, width)
        support.assert_same_result(problem.run(mode), problem.reference())

inputs, labels = models.tokens()
model = models.language_model("tied")
expected = models.real_costs(model, inputs, labels).mean()
top_k = losses.MaskedMetric(keras.metrics.SparseTopKCategoricalAccuracy())
model.compile(models.sgd(), metrics=[losses.MaskedPerplexity(), top_k])
loss, perplexity, _ = model.train_on_batch(inputs, labels)
support.assert_close([loss, np.log(perplexity)], [expected] * 2)

layers = importlib.import_module("masklint.layers")
pooled = keras.Sequential(
    [keras.layers.Embedding(9, 4, mask_zero=True), layers.Conv1D(4, 2), layers.GlobalMaxPooling1D()]
)
rows = [3, 5, 1, 0, 0], [3, 5, 1]
support.assert_close(*(pooled.predict_on_batch(np.array([row])) for row in rows))
print("same")
