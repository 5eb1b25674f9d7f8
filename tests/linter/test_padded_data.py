"""Padded data is followed across a project's files, and layers are judged by their callers."""

import pytest

HEAD = "import keras\nimport numpy as np\nfrom keras import layers, ops\n"
MODEL = "keras.Sequential([layers.Embedding(9, 4), layers.LSTM(4), layers.Dense(1)])"
NET = f"{HEAD}def build():\n    return {MODEL}\n"
PADDED = "keras.utils.pad_sequences(rows, padding='post')"
BLOCK = (
    f"{HEAD}class Block(layers.Layer):\n"
    "    def call(self, x, mask):\n        return x * ops.cast(mask, 'float32')[..., None]\n"
)


def found(project, files, *options):
    for name, code in files.items():
        project.write(name, code)
    return [(f["path"], f["code"], f["severity"]) for f in project.findings(*options)]


def test_data_is_followed_through_three_files_whichever_is_named(project):
    files = {
        "data.py": f"{HEAD}def load(rows):\n    return {PADDED}\n",
        "net.py": NET,
        "train.py": "from data import load\nfrom net import build\nbuild().fit(load(rows), y)\n",
    }
    assert found(project, files) == found(project, {}, "net.py") == [("net.py", "MSK303", "error")]
    assert project.findings()[0]["related"][0]["path"] == "data.py"
    project.write("train.py", "from net import build\nbuild().fit(windows, y)\n")
    assert project.codes("net.py") == []  # The cache has noticed.


BY_HAND = {
    "return row + [0] * (width - len(row))": "right",
    "return [0] * missing + row": "left",
    "return row + [0 for _ in range(missing)]": "right",
    "blanks = [PAD for _ in range(missing)]; return blanks + row": "left",
    "row += [0] * missing": "right",
    "row.extend([PAD] * missing)": "right",
    "while len(row) < width: row.append(np.zeros(3))": "right",
    "for _ in range(len(row), width): row.insert(0, 0)": "left",
    "return np.pad(row, (0, width - len(row)))": "right",
    "return np.pad(row, ((missing, 0), (0, 0)))": "left",
    "return np.vstack([row, np.zeros((width - row.shape[0], 3))])": "right",
    "zeros = np.zeros((missing, 3)); return np.concatenate((zeros, row))": "left",
    "return np.pad(row, pad_width=((0, 0), (0, width - row.shape[1])))": "right",
    "batch[0, : len(row)] = row": "right",
    "steps, _ = row.shape; batch[0, :steps] = row": "right",
    "batch[0, :width] = row": None,
    "batch[0][-len(row) :] = row": "left",
    "out = np.zeros(width); out[: len(row)] = row": "right",
    "out = load(); out[: len(row)] = row": None,
    "return (row + [0] * width)[:width]": "right",
    "return ([0] * width + row)[-width:]": "left",
    "return list(zip_longest(*row, fillvalue=0))": "right",
    "x = np.zeros((9, 50), 'int32')\n    for j, word in enumerate(row): x[0, j] = word": "right",
    "x = np.zeros((9, 50), 'int32')\n    for word in row: x[0, word] = 1": None,
    "return keras.utils.pad_sequences([row], width)[0]": "left",
    "return keras.utils.pad_sequences([row], width)": None,
    "return model.predict([[0] * missing + row])": None,
    "return np.zeros((len(row), max_source_length, 3))": "right",
    "return np.zeros((len(row), maxlen)), [row[i : i + maxlen] for i in range(9)]": None,
    "return row + [row[i] for i in range(missing)]": None,
    "while len(row) < width: row.append(draw())": None,
    "return [0] * width + [1] * width": None,
}


@pytest.mark.parametrize(("padding", "side"), BY_HAND.items())
def test_padding_by_hand_is_a_warning(project, padding, side):
    helper = f"def fill(row, width):\n    missing = width - len(row)\n    {padding}\n"
    script = f"{HEAD}{helper}model = {MODEL}\nmodel.fit(table['x'], y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "warning")] * bool(side)
    # The steps of a forward RNN read only the padding that comes before them.
    forward = script.replace("LSTM(4)", "LSTM(4, return_sequences=True)")
    assert bool(found(project, {"train.py": forward})) == (side == "left")


@pytest.mark.parametrize(("name", "count"), [("rows", 1), ("other", 0), ("' + name + '", 1)])
def test_padding_by_hand_in_another_script_is_linked_by_the_saved_file(project, name, count):
    files = {
        "tools/fill.py": "def fill(row):\n    return row + [0] * (9 - len(row))\n",
        "tools/prepare.py": f"from fill import fill\nnp.save('data/{name}.npy', map(fill, rows))\n",
        "train.py": f"{HEAD}model = {MODEL}\nmodel.fit(np.load('data/rows.npy'), y)\n",
    }
    assert found(project, files) == [("train.py", "MSK303", "warning")] * count


FUNCTIONAL = "ids = keras.Input((None,))\n{}\nmodel = keras.Model(ids, x)"
HUB = "x = keras_hub.layers.TokenAndPositionEmbedding(9, 9, 4{})(ids)\nx = {}"
BLOCK_OF_HUB = "keras_hub.layers.TransformerEncoder(4, 2)"
ENCODER = "layers.GRU(4, return_sequences=True, return_state=True)(layers.Embedding(9, 4)(ids))"
STEPPED = "steps = layers.Embedding(9, 4{})(ids)\nfor t in range(9):\n    x = layers.GRU(4)({})"
WIRINGS = {
    "x = layers.GRU(4)(unknown(layers.Embedding(9, 4)(ids)))": ["warning"],
    "x = layers.GRU(4)(unknown(ids))": [],
    "x = layers.GRU(4)(layers.Embedding(9, 4)(ids))\nx = unknown(x, ops.shape(x)[0])": ["error"],
    "x = layers.GRU(4)(layers.TimeDistributed(layers.Embedding(9, 4))(ids))": ["error"],
    "x = layers.GRU(4)(layers.TimeDistributed(layers.Embedding(9, 4, mask_zero=True))(ids))": [],
    "text = keras.Sequential([layers.Embedding(9, 4)])\n"
    "ids, x = text.input, layers.GRU(4)(text.output)": ["error"],
    "steps = keras.Input((None, 4))\nblock = keras.Model(steps, layers.GRU(4)(steps))\n"
    "x = block(layers.Embedding(9, 4)(ids))": ["error"],
    "x = layers.GRU(4, return_sequences=more)(layers.Embedding(9, 4)(ids))": ["warning"],
    "x = layers.Conv2D(2, (3, 4))(layers.Reshape((9, 4, 1))(layers.Embedding(9, 4)(ids)))": [
        "error"
    ],
    "x = layers.Bidirectional(cell(4))(layers.Embedding(9, 4)(ids))": ["warning"],
    "cell = layers.GRU if small else layers.LSTM\n"
    "x = layers.Bidirectional(cell(4))(layers.Embedding(9, 4)(ids))": ["error"],
    f"x, state = {ENCODER}\nx = unknown(x, state)": ["error"],
    f"x, state = {ENCODER}\nx = unknown(x)": [],
    STEPPED.format("", "steps[:, t : t + 1]"): [],
    STEPPED.format(", mask_zero=True", "steps[:, t, None]"): [],
    STEPPED.format("", "steps[:, t:]"): ["error"],
    "x = ids if is_embedded else layers.Embedding(9, 4)(ids)\nx = layers.GRU(4)(x)": ["error"],
    HUB.format("", f"{BLOCK_OF_HUB}(x)"): ["error"],
    HUB.format(", mask_zero=True", f"{BLOCK_OF_HUB}(x)"): [],
    HUB.format("", f"{BLOCK_OF_HUB}(x, padding_mask=given)"): [],
}


@pytest.mark.parametrize(("wiring", "severities"), WIRINGS.items())
def test_the_steps_are_followed_through_other_layers_and_models(project, wiring, severities):
    script = f"{HEAD}import keras_hub\n{FUNCTIONAL.format(wiring)}\nmodel.fit({PADDED}, y)\n"
    project.write("train.py", script)
    findings = project.findings()
    assert [one["severity"] for one in findings] == severities
    assert all("Embedding" in script.splitlines()[one["line"] - 1] for one in findings)


@pytest.mark.parametrize(
    "other",
    [f"shown = {MODEL}", "keras.Sequential([layers.GRU(4)]).fit(windows, y)"],
)
def test_a_model_beside_the_one_that_gets_the_padded_data_is_not_reported(project, other):
    script = f"{HEAD}{MODEL}.fit({PADDED}, y, validation_data={PADDED})\n{other}\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "error")]


@pytest.mark.parametrize(
    ("script", "severity"),
    [
        (f"from net import build\nfrom tools import train\ntrain(build(), {PADDED})", "error"),
        (f"import_module(name).build().fit({PADDED}, y)", "warning"),
    ],
)
def test_the_model_and_its_training_may_meet_in_a_third_file(project, script, severity):
    files = {
        "net.py": NET,
        "tools.py": "def train(model, x):\n    model.fit(x, y)\n",
        "main.py": f"{HEAD}{script}\n",
    }
    assert found(project, files) == [("net.py", "MSK303", severity)]


@pytest.mark.parametrize(("scaled", "count"), [("(x - x.mean()) / x.std()", 1), ("x / x.std()", 0)])
def test_normalising_padded_data_moves_its_padding(project, scaled, count):
    model = "keras.Sequential([layers.Masking(), layers.GRU(4)])"
    script = f"{HEAD}x = {PADDED}\n{model}.fit({scaled}, y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK304", "warning")] * count


@pytest.mark.parametrize(("value", "count"), [("len(words) - 1", 1), ("index['PAD']", 0)])
def test_the_last_id_of_a_vocabulary_is_not_zero(project, value, count):
    model = MODEL.replace("9, 4", "9, 4, mask_zero=True")
    script = f"{HEAD}{model}.fit(keras.utils.pad_sequences(rows, value={value}), y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK304", "error")] * count


def test_a_loss_over_one_hot_steps_probably_counts_their_padding(project):
    script = f"""{HEAD}
x = encode({PADDED})
model = keras.Sequential([layers.GRU(4, return_sequences=True), layers.Dense(9)])
model.compile(loss="categorical_crossentropy")
model.fit(batches())
"""
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "warning")]


@pytest.mark.parametrize(("blank", "count"), [("0.0", 0), ("np.zeros(3)", 1)])
def test_a_list_that_is_filled_with_numbers_holds_no_frames(project, blank, count):
    padding = f"row += [{blank}] * (9 - len(row))"
    script = f"{HEAD}{padding}\nkeras.Sequential([layers.GRU(4)]).fit(x, y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "warning")] * count


@pytest.mark.parametrize(
    ("step", "side", "count"), [(0, "pre", 1), (0, "post", 0), (-1, "pre", 0), (-1, "post", 1)]
)
def test_the_side_of_the_padding_decides_which_end_is_real(project, step, side, count):
    wiring = FUNCTIONAL.format(f"x = layers.Embedding(9, 4, mask_zero=True)(ids)[:, {step}]")
    script = f"{HEAD}{wiring}\nmodel.fit({PADDED.replace('post', side)}, y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK306", "error")] * count


@pytest.mark.parametrize(
    ("shape", "option", "count"), [("None", "", 1), ("1", "", 0), ("None", ", input_length=1", 0)]
)
def test_a_single_id_has_no_steps_to_mix(project, shape, option, count):
    embedded = f"layers.Embedding(9, 4, mask_zero=True{option})(keras.Input(({shape},)))"
    assert len(found(project, {"net.py": f"{HEAD}layers.Flatten()({embedded})\n"})) == count


@pytest.mark.parametrize(("option", "count"), [("", 1), (", padding_values=(0.0, 99)", 0)])
def test_ctc_labels_that_are_padded_with_another_value_may_be_right(
    project, repository, option, count
):
    code = (repository / "fixtures" / "rules" / "MSK208" / "wrong.py").read_text()
    assert len(found(project, {"train.py": code.replace("(32)", f"(32{option})")})) == 2 * count


def test_a_model_may_be_trained_inside_an_unknown_layer(project):
    script = f"{HEAD}keras.Sequential([Merge([{MODEL}, other])]).fit({PADDED}, y)\n"
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "warning")]


def test_a_model_is_found_behind_its_package(project):
    files = {
        "app/nets/plain.py": NET,
        "app/nets/__init__.py": "from .plain import build\n",
        "train.py": f"{HEAD}from app.nets import build\nbuild().fit({PADDED}, y)\n",
    }
    assert found(project, files) == [("app/nets/plain.py", "MSK303", "error")]


@pytest.mark.parametrize("saving", ["np.save('x.npy', x)", "open('x.txt', 'w').write(str(x))"])
def test_data_that_a_script_beside_it_saves_is_a_warning(project, saving):
    files = {
        "prepare.py": f"{HEAD}x = {PADDED}\n{saving}\n",
        "train.py": f"{HEAD}model = {MODEL}\nmodel.fit(np.load(path), y)\n",
    }
    assert found(project, files) == [("train.py", "MSK303", "warning")]


def test_a_helper_in_another_file_may_do_the_training(project):
    files = {
        "tools.py": f"{HEAD}def train(model, rows, y):\n    model.fit({PADDED}, y)\n",
        "main.py": f"{HEAD}from tools import train\nmodel = {MODEL}\n"
        "model.compile(loss='mse')\ntrain(model, rows, y)\n",
    }
    assert [one[:2] for one in found(project, files)] == [("main.py", "MSK303")]


def test_a_model_with_two_inputs_is_reported_once_at_the_worse(project):
    script = f"""{HEAD}
left, right = keras.Input((None,)), keras.Input((None,))
first = layers.GRU(4)(layers.Embedding(9, 4)(left))
second = layers.GRU(4)(layers.Embedding(9, 4)(right))
model = keras.Model([left, right], layers.Add()([first, second]))
model.fit([keras.utils.pad_sequences(rows), {PADDED}], y)
"""
    assert found(project, {"train.py": script}) == [("train.py", "MSK303", "error")]


def test_a_part_of_a_masked_model_is_not_reported(project):
    script = f"""{HEAD}
def attention_block():
    x = keras.Input((None, 4))
    return keras.Model(x, layers.MultiHeadAttention(1, 4)(x, x))
embedding = layers.Embedding(9, 4, mask_zero=True)
assemble(embedding, attention_block()).fit({PADDED}, y)
"""
    assert found(project, {"train.py": script}) == []


@pytest.mark.parametrize(
    ("name", "side", "codes"),
    [("a", "pre", ["MSK303", "MSK305"]), ("a", "post", ["MSK303"]), ("b", "pre", ["MSK303"])],
)
def test_a_saved_model_is_served_with_padding_on_the_other_side(project, name, side, codes):
    files = {
        "train.py": f"{HEAD}model = {MODEL}\nmodel.fit({PADDED}, y)\nmodel.save('out/a.keras')\n",
        "serve.py": f"{HEAD}model = keras.models.load_model('{name}.keras')\n"
        f"model.predict(keras.utils.pad_sequences([row], 8, padding='{side}'))\n",
    }
    assert [code for _, code, _ in found(project, files)] == codes


def test_a_layer_is_harmless_once_every_caller_hands_it_the_mask(project):
    assert found(project, {"block.py": BLOCK}) == [("block.py", "MSK101", "warning")]
    caller = (
        f"{HEAD}from block import Block\n"
        "def encode(ids):\n    return Block()(layers.Embedding(9, 4)(ids), ids != 0)\n"
    )
    assert found(project, {"net.py": caller}) == []
    assert "Not shown: 1 layer" in project.run("check").err
    assert found(project, {}, "--pedantic") == [("block.py", "MSK101", "warning")]


@pytest.mark.parametrize(
    ("line", "codes"),
    [
        ("", ["MSK301"]),
        ("# model.fit_generator(batches)", ["MSK301"]),
        ("model.fit_generator(batches)", []),
        ("from keras.layers.core import Dense", []),
        ("optimizer = keras.optimizers.Adam(lr=0.1)", []),
    ],
)
def test_code_that_only_runs_on_keras_2_gets_no_word_of_keras_3(project, line, codes):
    stack = "layers.Masking(), layers.GRU(4, return_sequences=True), layers.GRU(4)"
    script = (
        f"import keras\nfrom keras import layers\nmodel = keras.Sequential([{stack}])\n{line}\n"
    )
    assert [code for _, code, _ in found(project, {"net.py": script})] == codes


@pytest.mark.parametrize(("line", "codes"), [("", ["MSK301"]), ("loss.reset_states()", [])])
def test_the_script_that_trains_a_model_tells_its_keras_too(project, line, codes):
    stack = "layers.Masking(), layers.GRU(4, return_sequences=True), layers.GRU(4)"
    head = "import keras\nfrom keras import layers\n"
    files = {
        "net.py": f"{head}def build():\n    return keras.Sequential([{stack}])\n",
        "train.py": f"{head}from net import build\nbuild().fit({PADDED}, y)\n{line}\n",
    }
    assert [code for _, code, _ in found(project, files)] == codes


def test_steps_that_are_laid_out_as_rows_are_not_mixed(project):
    script = f"""{HEAD}
def scores(ids, rows, steps):
    x = layers.Embedding(9, 4, mask_zero=True)(ids) * 2
    return ops.reshape(x, [rows * steps, -1])
"""
    assert found(project, {"net.py": script}) == []
    assert found(project, {"net.py": script.replace("rows * steps", "rows")}) != []


DECODER = f"""{HEAD}
class Decoder(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.cell = layers.Embedding(9, 4), layers.LSTMCell(4)

    def call(self, words, state):
        return self.cell(ops.reshape(self.embedding(words), [words.shape[0], -1]), state)

def step(rows, place):
    return rows[:, place : place + 1]

decoder, ONE = Decoder(), 1
for image, caption in dataset.padded_batch(4):
    with GradientTape():
        for t in range(9):
            after = t + 1
            output, state = decoder({{}}, state)
"""


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("caption[:, t]", 0),
        ("caption[:, t, None]", 0),
        ("caption[:, t : t + 1]", 0),
        ("caption[:, t : 1 + t]", 0),
        ("caption[:, t - 1 : t]", 0),
        ("caption[:, t + 1 : t + 2]", 0),
        ("caption[:, 2 * t : 2 * t + 1]", 0),
        ("caption[:, t : t + ONE]", 0),
        ("caption[:, t:after]", 0),
        ("caption[:, :1]", 0),
        ("step(caption, t)", 0),
        ("ops.expand_dims(caption[:, t], 1)", 0),
        ("caption[:, t : t + 4]", 1),
        ("caption[:, t : 1 - t]", 1),
        ("caption[:, start : t + 1]", 1),
        ("caption[:, : t + 1]", 1),
        ("caption", 1),
    ],
)
def test_a_decoder_that_is_given_one_step_at_a_time_mixes_none(project, words, count):
    assert len(found(project, {"train.py": DECODER.format(words)})) == count


@pytest.mark.parametrize(
    ("line", "count"),
    [("", 1), ("spare().fit(saved, y)", 2), ("getattr(net, chosen)().fit(saved, y)", 2)],
)
def test_a_model_that_the_program_never_builds_is_given_no_data(project, line, count):
    files = {
        "net.py": f"{NET}def spare():\n    return {MODEL}\n",
        "train.py": f"{HEAD}import net\nfrom net import *\nbuild().fit({PADDED}, y)\n{line}\n",
    }
    assert len(found(project, files)) == count


def test_a_part_of_a_model_that_another_file_puts_together(project):
    part = "self.ids = keras.Input((9,))\n        self.state = layers.LSTM(4)({}(self.ids))"
    files = {
        "encoder.py": f"{HEAD}class Encoder:\n    def __init__(self):\n        "
        + part.format("layers.Embedding(9, 4)"),
        "train.py": f"{HEAD}from encoder import Encoder\npart = Encoder()\n"
        f"keras.Model(part.ids, part.state).fit({PADDED}, y)\n",
    }
    assert found(project, files) == [("encoder.py", "MSK303", "error")]


POOLS_WITH_OR_WITHOUT = f"""{HEAD}
class Pool(layers.Layer):
    def call(self, inputs):
        if len(inputs) == 2:
            return by_lengths(*inputs)
        return ops.max(inputs[0], axis=1)

ids, lengths = keras.Input((9,)), keras.Input(())
steps = layers.Embedding(9, 4)(ids)
keras.Model(ids, Pool()({{}})).fit({PADDED}, y)
"""


@pytest.mark.parametrize(("inputs", "count"), [("[steps]", 1), ("[steps, lengths]", 0)])
def test_the_number_of_a_layers_inputs_decides_a_branch(project, inputs, count):
    assert len(found(project, {"net.py": POOLS_WITH_OR_WITHOUT.format(inputs)})) == count


@pytest.mark.parametrize(("end", "severity"), [("x[:, 0]", "warning"), ("x", "error")])
def test_a_window_before_the_first_step_meets_padding_in_short_rows_only(project, end, severity):
    script = f"""{HEAD}ids = keras.Input((None,))
x = layers.Conv1D(4, 3, padding="same")(layers.Embedding(9, 4, mask_zero=True)(ids))
keras.Model(ids, {end})
"""
    assert found(project, {"net.py": script}) == [("net.py", "MSK306", severity)]


SCORED = f"""{HEAD}import tensorflow as tf
class Scores(layers.Layer):
    def build(self, shape):
        self.kernel, self.last = self.add_weight(shape=(4, 3)), {{}}

    def call(self, x):
        return ops.softmax(ops.tensordot(ops.tensordot(x, self.kernel, 1), self.last, 1))

keras.Sequential([layers.Embedding(9, 4, mask_zero=True), Scores()])
"""


@pytest.mark.parametrize(
    ("weight", "codes"),
    [
        ("self.add_weight(shape=(3,))", ["MSK302"]),
        ("tf.Variable(tf.random.normal([3]))", ["MSK302"]),
        ("self.add_weight(shape=(3, 2))", []),
        ("self.add_weight(shape=sizes)", []),
    ],
)
def test_a_product_with_a_vector_leaves_the_steps_as_the_last_axis(project, weight, codes):
    assert [code for _, code, _ in found(project, {"net.py": SCORED.format(weight)})] == codes


def test_data_is_followed_through_lazy_imports(project):
    files = {
        "data.py": f"lazy import keras\ndef load(rows):\n    return {PADDED}\n",
        "net.py": f"lazy import keras\nlazy from keras import layers\n{NET.removeprefix(HEAD)}",
        "train.py": "lazy import data\nlazy from net import build\nbuild().fit(data.load(x), y)\n",
    }
    assert found(project, files) == [("net.py", "MSK303", "error")]
