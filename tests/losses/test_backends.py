"""What each backend's own transformations do with the kernels."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import ops

from masklint.losses.backends import backend as active

from .support import (
    BACKEND,
    GRADIENT_TOLERANCES,
    Problem,
    assert_close,
    assert_same_result,
    cross_entropy,
    numpy,
)

both_functions = pytest.mark.parametrize("width", [0, 5], ids=["logits", "fused"])


def only(backend):
    return pytest.mark.skipif(backend != BACKEND, reason=f"needs the {backend} backend")


def tensors(problem):
    return [ops.convert_to_tensor(x) for x in (problem.labels, problem.mask, *problem.variables)]


@only("torch")
@both_functions
@pytest.mark.parametrize("real", [0.3, 1])
def test_torch_runs_backward_twice_and_leaves_the_inputs_alone(width, real):
    import torch

    problem = Problem.draw(3, 77, 2503, width, real=real)
    labels, mask, *variables = (each.clone() for each in tensors(problem))
    value = cross_entropy(labels, mask, *(each.requires_grad_() for each in variables))
    for _ in range(2):
        gradients = torch.autograd.grad(value, variables, retain_graph=True)
        assert_same_result((numpy(value), map(numpy, gradients)), problem.reference())
    for variable, original in zip(variables, problem.variables, strict=True):
        assert_close(numpy(variable), original, tolerance=0)


@only("torch")
@both_functions
def test_torch_compiles_around_the_kernel_once_whatever_the_padding(width):
    import torch

    graphs = []

    def keep(graph, inputs):
        graphs.append(graph)
        return graph

    compiled, totals = torch.compile(cross_entropy, backend=keep), set()
    for real in (0.2, 0.4, 1):
        problem = Problem.draw(3, 37, 2503, width, real=real)
        assert_same_result(problem.run("eager", compiled), problem.reference())
        totals.add(len(graphs))
    assert len(totals) == 1


@only("torch")
@pytest.mark.parametrize("length", [7, 77])
def test_torch_takes_views_with_any_strides(length):
    import torch

    problem = Problem.draw(3, length, 2503, 5)

    def spread_out(labels, mask, *variables):
        views = (
            torch.stack([each, torch.full_like(each, np.nan)], -1)[..., 0] for each in variables
        )
        return cross_entropy(labels, mask, *views)

    def tied(labels, mask, hidden, kernel, bias):
        return cross_entropy(labels, mask, hidden, kernel.T.contiguous().T, bias)

    for function in (spread_out, tied):
        assert_same_result(problem.run("eager", function), problem.reference())


@only("torch")
@both_functions
@pytest.mark.parametrize("onednn", [False, True])
def test_torch_stays_exact_under_autocast_with_or_without_onednn(width, onednn, monkeypatch):
    import torch

    def under_autocast(*arguments):
        with torch.autocast(arguments[0].device.type):
            return cross_entropy(*arguments)

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", onednn)
    problem = Problem.draw(3, 1500 if width else 37, 2503, width)
    assert_same_result(problem.run("eager", under_autocast), problem.reference())


@only("torch")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_torch_sums_halves_in_float32_given_the_product_that_cuda_has(dtype, monkeypatch):
    import torch

    seen = set()

    def widening_mm(left, right, *, out_dtype):
        seen.update((left.dtype, right.dtype))
        return left.to(out_dtype) @ right.to(out_dtype)

    monkeypatch.setattr(torch, "mm", widening_mm)
    monkeypatch.setattr(active, "multiplies_halves", lambda tensor: True)
    problem = Problem.draw(5, 901, 303, 8, real=0.9)
    halves = [ops.cast(each, dtype) for each in problem.with_junk(np.nan).variables]
    expected = replace(problem, variables=tuple(map(numpy, halves))).reference()
    actual = replace(problem, variables=halves).run("eager")
    assert seen == {getattr(torch, dtype)}
    assert_close(actual[0], expected[0])
    assert_same_result(actual, expected, GRADIENT_TOLERANCES[dtype])


@both_functions
def test_a_layer_can_add_the_loss_while_keras_infers_its_shapes(width):
    problem = Problem.draw(3, 37, 2503, width)

    class Scored(keras.Layer):
        def call(self, inputs):
            self.add_loss(cross_entropy(*inputs, *problem.variables[1:]))
            return inputs[2]

    given = [problem.labels, problem.mask, problem.variables[0]]
    inputs = [keras.Input(each.shape[1:], dtype=str(each.dtype)) for each in given]
    model = keras.Model(inputs, Scored()(inputs))
    model(given)
    assert_close(numpy(model.losses[0]), problem.reference()[0])


@only("tensorflow")
@both_functions
@pytest.mark.parametrize("traced", [False, True])
def test_tensorflow_takes_variables_and_a_persistent_tape(width, traced):
    import tensorflow as tf

    problem = Problem.draw(3, 37, 2503, width)
    variables = [tf.Variable(each) for each in problem.variables]

    def loss():
        return cross_entropy(problem.labels, problem.mask, *variables)

    with tf.GradientTape(persistent=True) as tape:
        value = (tf.function(loss) if traced else loss)()
    for _ in range(2):
        gradients = tape.gradient(value, variables)
        assert_same_result((numpy(value), map(numpy, gradients)), problem.reference())


@only("tensorflow")
@both_functions
@pytest.mark.parametrize("real", [0.3, 1])
@pytest.mark.parametrize(("constant", "vocabulary"), [(False, 2503), (True, 2503), (True, 200)])
def test_a_graph_shares_nothing_between_two_losses_two_runs_or_with_its_caller(
    width, real, constant, vocabulary
):
    import tensorflow as tf

    first = Problem.draw(3, 37, vocabulary, width, real=real)
    second = replace(first, labels=(first.labels + 1) % vocabulary)

    @tf.function
    def step(all_labels, mask, variables):
        variables = [tf.constant(each) for each in first.variables] if constant else variables
        results = []
        for labels in all_labels:
            with tf.GradientTape() as tape:
                tape.watch(variables)
                value = cross_entropy(labels, mask, *variables)
            results.append((value, tape.gradient(value, variables)))
        rows = tf.reshape(variables[0], (-1, variables[0].shape[-1]))
        return results, tf.nn.softmax(rows) + 0 * value

    for problems in [(first, second), (second, first)]:
        mask, *variables = tensors(first)[1:]
        results, own = step([tf.constant(each.labels) for each in problems], mask, variables)
        for result, problem in zip(results, problems, strict=True):
            assert_same_result(result, problem.reference())
        assert_close(numpy(own).sum(axis=1), np.ones(3 * 37))


@only("tensorflow")
@both_functions
def test_a_graph_function_nests_inside_xla_and_then_runs_without_it(width):
    import tensorflow as tf

    problem = Problem.draw(3, 37, 2503, width)
    graph = tf.function(cross_entropy)
    for mode in ("xla", "graph"):
        assert_same_result(problem.run(mode, lambda *args: graph(*args)), problem.reference())


@only("tensorflow")
@both_functions
@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
def test_float64_stays_float64(width, mode):
    problem = Problem.draw(3, 37, 4503, width)
    wide = Problem(problem.labels, problem.mask, [x.astype("float64") for x in problem.variables])
    assert_same_result(wide.run(mode), wide.reference(), tolerance=1e-12)


@only("jax")
@both_functions
def test_jax_differentiates_a_jitted_loss_and_maps_over_it(width):
    import jax

    problem = Problem.draw(3, 37, 2503, width)
    assert_same_result(problem.run("eager", jax.jit(cross_entropy)), problem.reference())
    labels, mask, inputs, *projection = tensors(problem)
    by_row = jax.vmap(lambda *row: cross_entropy(*row, *projection, count=1))(labels, mask, inputs)
    assert_close(np.sum(by_row), problem.reference(count=1)[0])


@only("jax")
@both_functions
def test_jax_exports_with_unknown_batch_size_and_length(width):
    import jax

    problem = Problem.draw(3, 37, 2503, width)
    arguments = tensors(problem)
    shapes = ["batch, time", "batch, time", "batch, time, _", "_, _", "_"][: len(arguments)]
    step = jax.jit(jax.value_and_grad(cross_entropy, range(2, len(arguments))))
    exported = jax.export.export(step)(*jax.export.symbolic_args_specs(arguments, shapes))
    assert_same_result(exported.call(*arguments), problem.reference())


@only("jax")
def test_the_compiled_fused_loss_has_no_room_for_the_full_logits():
    import jax

    step = jax.jit(jax.value_and_grad(cross_entropy, (2, 3, 4)))
    compiled = step.lower(*tensors(Problem.draw(32, 128, 32000, 4))).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32 * 128 * 32000 * 4 / 4


@pytest.mark.skipif(
    BACKEND == "jax", reason="JAX differentiates the backward pass, or fails itself"
)
@both_functions
def test_a_second_derivative_is_refused_rather_than_wrong(width):
    def slope(labels, mask, inputs, *projection):
        if BACKEND == "torch":
            import torch

            value = cross_entropy(labels, mask, inputs, *projection)
            return torch.autograd.grad(value, inputs, create_graph=True)[0].square().sum()

        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            value = cross_entropy(labels, mask, inputs, *projection)
        return ops.sum(tape.gradient(value, inputs) ** 2)

    with pytest.raises(NotImplementedError, match="first derivatives only"):
        Problem.draw(3, 77, 2503, width).run("eager", slope)
