"""`audit_function`: plain TensorFlow, JAX, torch and NumPy, with and without Keras inside."""

import inspect
from functools import partial

import keras
import numpy as np
import pytest
from audit_cases.kit import embedding
from keras import layers, ops
from padded_rows import CLASSES, VOCABULARY, frames, real_steps, tags, tokens

from masklint.errors import UsageError
from masklint.runtime import audit_function
from masklint.testing import assert_function_padding_invariant

BACKEND = keras.backend.backend()
LOGITS = np.random.default_rng(0).normal(size=(4, 9, 5)).astype("float32")
SCORES = LOGITS[..., 0]


def found(report):
    assert not report.skipped, report
    return [(finding.code, finding.layer) for finding in report.findings]


def library(name):
    """Each library is tested with Keras on it, so that no test imports a second one."""
    return pytest.importorskip(name) if name == BACKEND else pytest.skip(f"needs {name}")


def mean_of_all(labels, logits):
    costs = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    return ops.mean(costs * ops.cast(labels > 0, "float32"))


def mean_of_real(labels, logits):
    costs = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    keep = ops.cast(labels > 0, "float32")
    return ops.sum(costs * keep) / ops.sum(keep)


def test_a_loss_is_named_by_its_line():
    [finding] = audit_function(mean_of_all, tags(), LOGITS).findings
    assert (finding.code, finding.span.line) == ("MSK405", inspect.getsourcelines(mean_of_all)[1])
    assert finding.path.endswith("test_functions.py") and "still divides" in finding.message
    report = audit_function(mean_of_real, tags(), LOGITS)
    assert report.ok and ("gradients", "passed") in [(c.name, c.outcome) for c in report.checks]


def test_in_a_test_suite():
    assert assert_function_padding_invariant(mean_of_real, tags(), LOGITS).ok
    with pytest.raises(AssertionError, match="MSK405"):
        assert_function_padding_invariant(mean_of_all, tags(), LOGITS)
    assert_function_padding_invariant(mean_of_all, tags(), LOGITS, ignore=["MSK405"])


@pytest.mark.parametrize("selects_first", [False, True])
def test_nan_in_the_gradient_alone(selects_first):
    def loss(targets, predictions):
        real = ~ops.isnan(targets)
        targets = ops.where(real, targets, 0.0) if selects_first else targets
        errors = ops.where(real, ops.square(targets - predictions), 0.0)
        return ops.sum(errors) / ops.sum(ops.cast(real, "float32"))

    report = audit_function(loss, frames(np.nan)[..., 0], SCORES)
    assert found(report) == ([] if selects_first else [("MSK407", "loss")])


@pytest.mark.parametrize("pooling", [layers.GlobalAveragePooling1D, layers.GlobalMaxPooling1D])
def test_the_keras_layer_inside_is_named(pooling):
    words, pool, head = embedding(), pooling(name="pool"), layers.Dense(3)

    def loss(ids, labels):
        logits = head(pool(words(ids)))
        return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))

    is_right = pooling is layers.GlobalAveragePooling1D
    assert found(audit_function(loss, tokens(), CLASSES)) == [("MSK404", "pool")] * (not is_right)


@pytest.mark.parametrize("seed", range(12))
def test_numpy_poolings_agree_with_a_direct_experiment(seed):
    rng = np.random.default_rng(seed)
    fill = [0.0, -1e9, None][rng.integers(3)]
    reduce, divisor = [np.sum, np.max][rng.integers(2)], ["none", "real", "all"][rng.integers(3)]
    weights = rng.normal(size=(3, 6))

    def pool(x, mask):
        h = np.tanh(x @ weights + 0.3)
        h = h if fill is None else np.where(mask[..., None], h, fill)
        counts = {"none": 1, "real": mask.sum(1, keepdims=True), "all": len(mask[0])}
        return reduce(h, axis=1) / counts[divisor]

    x, mask = frames(), real_steps()
    alone = [pool(row[None, real], real[None, real])[0] for row, real in zip(x, mask, strict=True)]
    expected = [] if np.allclose(pool(x, mask), alone) else [("MSK404", "pool")]
    assert found(audit_function(pool, x, mask)) == expected


def test_a_dict_batch_other_arguments_and_a_dataset():
    def loss(batch, scale):
        return scale * mean_of_real(batch["tags"], batch["logits"])

    batch = {"tags": tags(), "logits": LOGITS, "name": "first"}
    report = audit_function(loss, batch, 2.0)
    assert report.ok and report.inferred[0].startswith("batch['tags'] is padded")
    assert not audit_function(mean_of_all, iter([(tags(), LOGITS)] * 2)).ok


def test_a_mask_by_position_or_name():
    for mask in ([real_steps()], {"x": real_steps()}, real_steps()):
        assert found(audit_function(lambda x: x.mean(1), LOGITS, mask=mask)) == [
            ("MSK404", "lambda")
        ]


def test_a_loss_that_runs_at_one_length_is_no_pass():
    def loss(labels, logits):
        return mean_of_all(ops.reshape(labels, (-1, 9)), ops.reshape(logits, (len(labels), 9, 5)))

    assert not audit_function(loss, tags(), LOGITS).ok


calls = 0


def test_what_it_can_reach_is_left_as_it_was():
    log, weights, seen = [], np.ones(3), 0

    def step(x):
        global calls
        nonlocal seen, weights
        calls, seen = calls + 1, seen + 1
        log.append(x.shape)
        weights *= 0.5
        return x.sum(1) * weights

    assert audit_function(step, frames()).ok
    assert (calls, seen, log, weights.tolist()) == (0, 0, [], [1, 1, 1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("loss", tags()), "expected a function"),
        ((mean_of_all,), "none of the arguments is an array"),
        ((mean_of_all, tags()), "missing 1 required positional argument"),
        ((lambda x: 1 / 0, tags()), "ZeroDivisionError"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        audit_function(*arguments)


@pytest.mark.parametrize("is_right", [False, True])
def test_tensorflow_module(is_right):
    tf = library("tensorflow")

    class Bag(tf.Module):
        def __init__(self):
            self.table = tf.Variable(tf.zeros((VOCABULARY, 4)))

        @tf.function
        def __call__(self, ids):
            keep = tf.cast(ids > 0, "float32")[..., None] if is_right else 1.0
            return tf.reduce_sum(tf.gather(self.table, ids) * keep, 1)

    bag = Bag()
    assert found(audit_function(bag, tokens())) == [("MSK404", "Bag")] * (not is_right)
    assert not bag.table.numpy().any()


@pytest.mark.parametrize("loss", [mean_of_all, mean_of_real])
def test_tensorflow_step_that_returns_nothing(loss):
    tf = library("tensorflow")
    model = keras.Sequential([embedding(), layers.Dense(5)])
    optimizer, tracker = keras.optimizers.Adam(), keras.metrics.Mean()

    @tf.function
    def train_step(ids, labels):
        with tf.GradientTape() as tape:
            value = loss(labels, model(ids, training=True))
        optimizer.apply(tape.gradient(value, model.trainable_weights), model.trainable_weights)
        tracker.update_state(value)

    model(tokens())
    before = model.get_weights()
    report = audit_function(train_step, tokens(), tags())
    assert found(report) == [("MSK405", "loss")] * (loss is mean_of_all)
    assert all(map(np.array_equal, before, model.get_weights(), strict=False))
    assert not optimizer.built and tracker.result() == 0


@pytest.mark.parametrize("bound", [False, True])
@pytest.mark.parametrize("epsilon", [0.0, 1e-6])
def test_jax_parameters_get_their_gradient(bound, epsilon):
    jax = library("jax")
    params = {"kernel": jax.numpy.ones((3, 4)), "scale": jax.numpy.ones(())}

    @jax.jit
    def loss(params, x, mask):
        norms = jax.numpy.sqrt(((x @ params["kernel"]) ** 2).sum(-1) + epsilon)
        return params["scale"] * (norms * mask).sum() / mask.sum()

    call = (partial(loss, params),) if bound else (loss, params)
    report = audit_function(*call, frames(), real_steps())
    assert found(report) == [("MSK407", "loss")] * (not epsilon)


@pytest.mark.parametrize("ignored", [-100, 0])
def test_torch_step(ignored):
    torch = library("torch")
    model = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, 4), torch.nn.Dropout(0.5), torch.nn.Linear(4, 5)
    )
    optimizer = torch.optim.Adam(model.parameters())

    def train_step(ids, labels):
        optimizer.zero_grad()
        logits = model(ids).reshape(-1, 5)
        loss = torch.nn.functional.cross_entropy(logits, labels.reshape(-1), ignore_index=ignored)
        loss.backward()
        optimizer.step()
        return loss.item()

    before = [weight.clone() for weight in model.parameters()]
    report = audit_function(train_step, torch.tensor(tokens()), torch.tensor(tags()).long())
    assert found(report) == [("MSK405", "loss")] * bool(ignored)
    assert all(map(torch.equal, before, model.parameters(), strict=False)) and not optimizer.state


@pytest.mark.parametrize("bidirectional", [False, True])
def test_torch_module(bidirectional):
    torch = library("torch")

    class Tagger(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = torch.nn.GRU(3, 4, 2, True, True, 0.5, bidirectional)

        def forward(self, x):
            return self.rnn(x)[0]

    assert found(audit_function(Tagger(), frames())) == [("MSK404", "Tagger")] * bidirectional


def test_gradients_behind_a_layer_that_takes_one_length():
    words, rnn = embedding(), layers.SimpleRNN(3, unroll=True)
    fixed = keras.Sequential([keras.Input((9, 8)), layers.Reshape((9, 8))])

    def loss(ids):
        return ops.mean(rnn(fixed(words(ids)), mask=ids > 0) ** 2)

    loss(tokens())
    assert found(audit_function(loss, tokens())) == []


def test_annotations_that_only_a_type_checker_can_resolve():
    def total(steps: Tensor, training: Flag = False) -> Tensor:  # noqa: F821
        return steps.sum(1)

    assert audit_function(total, frames()).ok
