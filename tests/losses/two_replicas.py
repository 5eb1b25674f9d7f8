"""Compares two replicas with one device, and prints the name of each check that passes."""

import tensorflow as tf

from masklint import losses

from .models import language_model, sgd, tokens, weight_change
from .support import Problem, assert_close, assert_same_result, cross_entropy


def check_function(strategy, function, problem):
    inputs, *projection = map(tf.constant, problem.variables)

    def step():
        start = 2 * tf.distribute.get_replica_context().replica_id_in_sync_group
        with tf.GradientTape() as tape:
            tape.watch([inputs, *projection])
            share = (
                tf.gather(x, start + tf.range(2)) for x in (problem.labels, problem.mask, inputs)
            )
            value = function(*share, *projection)
        return value, [*map(tf.convert_to_tensor, tape.gradient(value, [inputs, *projection]))]

    summed = tf.function(lambda: strategy.reduce("SUM", strategy.run(step), axis=None))()
    assert_same_result(summed, problem.run("eager", function))


def fit(kind):
    loss = losses.MaskedCrossEntropy()
    if kind == "wrapped":
        kind, loss = "plain", losses.MaskedLoss("sparse_categorical_crossentropy")
    model = language_model(kind)
    model.compile(sgd(), loss, metrics=[losses.MaskedPerplexity()])
    # The last batch has one row, so one replica gets none.
    inputs, labels = tokens(rows=7)
    return weight_change(model, inputs[::-1], labels[::-1], batch_size=6)


def main():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])

    for name, function, width in [
        ("logits", cross_entropy, 0),
        ("projection", cross_entropy, 5),
        ("mean", lambda _, mask, values: losses.masked_mean(values**2, mask), 0),
    ]:
        problem = Problem.draw(4, 70, 2503, width, real=0.9)
        problem.mask[2:, 3:] = False
        check_function(strategy, function, problem)
        print(name)

    for kind in ("plain", "fused", "wrapped"):
        expected, expected_logs = fit(kind)
        with strategy.scope():
            change, logs = fit(kind)
        assert_close(change, expected, 1e-3)
        for key, value in expected_logs.items():
            assert_close(logs[key], value, 1e-3)
        print(kind)


if __name__ == "__main__":
    main()
