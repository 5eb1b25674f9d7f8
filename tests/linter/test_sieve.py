"""Files and functions are passed over by their words. How code is laid out must not matter."""

import pytest

from masklint.analysis.words import compares, may_have_findings


@pytest.mark.parametrize(
    "body",
    [
        "kept = (\n        costs\n        * mask\n    )\n    return tf.reduce_mean(kept)",
        "colour = '#fff'; kept = costs * mask\n    return tf.reduce_mean(kept)",
        "kept = costs[0] * mask  # Not [0] * length.\n    return tf.reduce_mean(kept)",
    ],
)
def test_a_product_is_seen_however_it_is_written(project, body):
    header = "import tensorflow as tf\ndef pool(costs, padding_mask):\n    "
    project.write("a.py", f"{header}{body}\n".replace(" mask", " padding_mask"))
    assert project.codes() == ["MSK201"]


@pytest.mark.parametrize(
    ("line", "may_make_mask"),
    [
        ("ordinary = ids != 0", True),
        ("real = batch['ids'] != 0 if padded else None", True),
        ("real = steps < lengths", True),
        ("real = labels != -100", True),
        ("if count == 0:", False),
        ("stride = 1 if index == 0 else 2", False),
        ("is_test = split == 'test'", False),
        ("likely = scores >= 0.5", False),
        ("start = '<s>'  # x > 0", False),
    ],
)
def test_which_comparisons_may_make_a_mask(line, may_make_mask):
    assert compares(line) is may_make_mask


def test_a_layer_is_read_although_all_that_matters_is_in_its_base(project):
    base = """\
        import keras
        class Base(keras.layers.Layer):
            def __init__(self):
                super().__init__()
                self.supports_masking = True
            def pooled(self, x):
                return keras.ops.mean(x, axis=1)
        """
    project.write("base.py", base)
    layer = "class Pool(Base):\n    def call(self, x):\n        return self.pooled(x)\n"
    project.write("pool.py", f"from base import Base\n{layer}")
    assert "MSK105" in project.codes("pool.py")


def test_a_repeated_list_is_no_reason_to_parse_a_file():
    assert not may_have_findings(b"attention_mask = [1] * length + rest * [0]\n")
    assert may_have_findings(b"kept = pooled(steps * attention_mask)\n")


PADS_AND_TRAINS = """\
    from keras.utils import pad_sequences
    from model import build
    build().fit(pad_sequences(rows, padding="post"), labels)
    """


def test_a_layer_that_is_imported_under_another_name_starts_a_model(project):
    model = """\
        import keras
        from keras.layers import Embedding as Lookup
        def build():
            return keras.Sequential([Lookup(9, 4), keras.layers.GlobalMaxPooling1D()])
        """
    project.write("model.py", model)
    project.write("train.py", PADS_AND_TRAINS)
    assert project.codes() == ["MSK303"]


@pytest.mark.parametrize("mixer", ["LSTM(4)", "GlobalAveragePooling1D()", "Flatten()"])
def test_a_mask_among_the_inputs_excuses_no_layer_that_lacks_it(project, mixer):
    model = f"""\
        import keras
        def build():
            ids, unused = keras.Input((9,)), keras.Input((9,), name="padding_mask")
            return keras.Model(ids, keras.layers.{mixer}(keras.layers.Embedding(9, 4)(ids)))
        """
    project.write("model.py", model)
    project.write("train.py", PADS_AND_TRAINS)
    assert project.codes() == ["MSK303"]


@pytest.mark.parametrize("gap", ["\n", "; "])
def test_code_beside_an_import_is_read(project, gap):
    project.write(
        "a.py", f"import tensorflow as tf{gap}loss = tf.reduce_mean(costs * padding_mask)"
    )
    assert project.codes() == ["MSK201"]
