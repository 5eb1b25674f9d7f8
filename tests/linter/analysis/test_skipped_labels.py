"""A loss that skips a label and reduces nothing gives zero there, which a mean then counts."""

import pytest

SCRIPT = """\
import keras
from keras import ops

each = keras.losses.SparseCategoricalCrossentropy(ignore_class={skipped}, reduction={reduction})

def score(labels, predictions):
    costs = each(labels, predictions)
    return {result}
"""
COUNT = "ops.sum(ops.cast(labels != 0, 'float32'))"


@pytest.mark.parametrize(
    ("reduction", "result"),
    [
        (None, "ops.mean(costs)"),
        ("none", "ops.sum(costs) / labels.shape[1]"),
        (None, f"ops.sum(costs) / {COUNT}"),
        (None, "ops.sum(costs)"),
        ("sum_over_batch_size", "ops.mean(costs)"),
    ],
)
def test_it_is_reported_just_when_padding_changes_the_result(project, reduction, result):
    code, names = SCRIPT.format(skipped=0, reduction=repr(reduction), result=result), {}
    exec(code, names)
    array, step = names["ops"].array, [0.2, 0.3, 0.5]
    alone = names["score"](array([[1, 2]]), array([[step] * 2]))
    padded = names["score"](array([[1, 2, 0, 0]]), array([[step] * 4]))
    project.write("loss.py", code)
    assert project.codes() == ["MSK201"] * (float(padded) != pytest.approx(float(alone)))


def test_the_label_of_pixels_with_no_class_is_no_padding(project):
    project.write("loss.py", SCRIPT.format(skipped=255, reduction=None, result="ops.mean(costs)"))
    assert project.codes() == []


def test_torch_skips_labels_too(project):
    costs = "torch.nn.functional.cross_entropy(x, labels, ignore_index=-100, reduction='none')"
    project.write("loss.py", f"import torch\ndef score(x, labels):\n    return {costs}.mean()\n")
    assert project.codes() == ["MSK201"]
