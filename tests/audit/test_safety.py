"""After an audit, however it ends, everything is bit for bit as it was."""

import logging
import pickle
import random
import signal
import sys
import warnings

import keras
import numpy as np
import pytest
from audit_cases import CASES
from audit_cases.kit import Transparent, compiled, cross_entropy, embedding, stack, tagger
from keras import layers, ops
from padded_rows import CLASSES, frames, tags, tokens

import masklint
from masklint.errors import UsageError
from masklint.runtime.subjects import state


class Counter(Transparent):
    """Keeps Python state and a variable, and raises `error` from the given call on."""

    def __init__(self):
        super().__init__()
        self.calls, self.error, self.fail_at = 0, None, 0
        self.total = self.add_weight(shape=(), initializer="zeros", trainable=False)

    def call(self, x, training=False):
        self.calls += 1
        if self.error and self.calls >= self.fail_at:
            raise self.error
        if training:
            self.total.assign_add(1.0)
        return x


def busy_model():
    keras.utils.set_random_seed(0)
    middle = [layers.Dropout(0.3), layers.BatchNormalization(), Counter()]
    return tagger(*middle, metrics=["accuracy"], jit_compile=False)


def bits(variables):
    return [ops.convert_to_numpy(variable).tobytes() for variable in variables]


def everything(model):
    owners = [keras.layers.Layer, keras.Operation, keras.Model, keras.src.backend.random]
    snapshot = {
        "variables": bits([*model.variables, *model.optimizer.variables, *model.metrics_variables]),
        "attributes": [
            {name: id(value) for name, value in vars(thing).items()}
            for thing in (model, model.optimizer, *model.layers)
        ],
        "classes": [dict(vars(owner)) for owner in owners],
        "random": pickle.dumps((random.getstate(), np.random.get_state())),
        "process": (
            list(warnings.filters),
            logging.root.manager.disable,
            signal.getsignal(signal.SIGINT),
        ),
    }
    library = sys.modules[keras.backend.backend()]
    if library.__name__ == "torch":
        gradients = [weight.value.grad for weight in model.trainable_weights]
        snapshot["backend"] = bits(
            [library.get_rng_state(), *(g for g in gradients if g is not None)]
        )
    elif library.__name__ == "jax":
        snapshot["backend"] = library.config.jax_disable_jit
    else:
        snapshot["backend"] = library.config.functions_run_eagerly(), library.nn.dropout
    return snapshot


@pytest.mark.parametrize("trained", [False, True])
def test_nothing_changes(trained):
    model = busy_model()
    if trained:
        model.train_on_batch(tokens(), tags())
    before = everything(model)
    assert masklint.audit(model, tokens(), tags()).ok
    assert everything(model) == before


@pytest.mark.parametrize("fail_at", [1, 4, 10, 13])
def test_nothing_changes_when_interrupted(fail_at):
    model = busy_model()
    model.train_on_batch(tokens(), tags())
    counter = model.layers[3]
    counter.calls, counter.error, counter.fail_at = 0, KeyboardInterrupt, fail_at
    before = everything(model)
    with pytest.raises(KeyboardInterrupt):
        masklint.audit(model, tokens(), tags())
    assert everything(model) == before


def test_nothing_changes_when_the_model_raises():
    model = busy_model()
    model.layers[3].error = RuntimeError("out of order")
    before = everything(model)
    with pytest.raises(UsageError, match="RuntimeError: out of order"):
        masklint.audit(model, tokens(), tags())
    assert everything(model) == before


def test_ctrl_c_waits_until_the_model_is_restored(monkeypatch, request):
    # A process started in the background ignores Ctrl-C.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    model = busy_model()
    before, refill = everything(model), state._refill

    def impatient(*arguments):
        signal.raise_signal(signal.SIGINT)
        refill(*arguments)

    monkeypatch.setattr(state, "_refill", impatient)
    with pytest.raises(KeyboardInterrupt):
        masklint.audit(model, tokens(), tags())
    assert everything(model) == before


def test_training_goes_on_as_if_there_had_been_no_audit():
    def train(audited):
        keras.utils.clear_session()  # On Keras 3.12, seeding leaves the global generator running.
        model, logs = busy_model(), []
        for _ in range(2):
            if audited:
                assert masklint.audit(model, tokens(), tags()).ok
            logs.append(model.fit(tokens(), tags(), batch_size=2, verbose=0).history)
        draw = keras.random.normal((3,))
        return logs, bits([*model.variables, *model.optimizer.variables, draw])

    assert train(audited=True) == train(audited=False)


def rounds_float32_products():
    library = sys.modules[keras.backend.backend()]
    if library.__name__ == "torch":
        return library.backends.cudnn.allow_tf32
    if library.__name__ == "jax":
        return library.config.jax_default_matmul_precision != "highest"
    return library.config.experimental.tensor_float_32_execution_enabled()


def test_tensor_float_32_is_off_during_the_audit_only():
    seen = []

    class Witness(Transparent):
        def call(self, x):
            seen.append(rounds_float32_products())
            return x

    assert masklint.audit(tagger(Witness()), tokens(), tags()).ok
    assert not seen[-1]
    assert rounds_float32_products()


def test_own_train_step_leaves_no_mark():
    model, *data = next(case for case in CASES if case.name == "own_train_step_mended").build()
    before = everything(model)
    assert masklint.audit(model, *data).ok
    assert everything(model) == before


def test_recurrent_state_is_kept():
    rnn = layers.GRU(4, stateful=True)
    model = stack(rnn, start=[keras.Input(batch_shape=(4, None, 3)), layers.Masking()])
    model(frames())
    before = bits(rnn.states)
    assert masklint.audit(model, frames(), CLASSES).ok
    assert bits(rnn.states) == before


def test_unbuilt_model_gets_the_weights_that_its_first_call_would_give_it():
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.words, self.head = embedding(), layers.Dense(5)

        def call(self, ids):
            return self.head(self.words(ids))

    def weights(first_call):
        keras.utils.set_random_seed(0)
        model = compiled(Model(), cross_entropy())
        first_call(model)
        return bits(model.weights)

    assert weights(lambda m: masklint.audit(m, tokens(), tags())) == weights(lambda m: m(tokens()))


def test_data_is_not_changed():
    x = frames()
    masklint.audit(layers.Dense(2), x)
    assert x.tobytes() == frames().tobytes()
