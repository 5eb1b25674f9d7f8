"""What NumPy works out in JAX's place is what JAX would give."""

import keras
import numpy as np
import pytest

from masklint.runtime.subjects.shortcuts.jax_operations import with_shortcuts

if keras.backend.backend() != "jax":
    pytest.skip("happens on JAX only", allow_module_level=True)
jax = pytest.importorskip("jax")
jnp = jax.numpy

FORMULAS = [
    lambda x: jax.nn.softmax(jnp.where(x > 0, x, -1e9), 1) @ x.swapaxes(1, 2),
    lambda x: jnp.einsum("bqd,bkd->qbk", x, jnp.flip(x, 1)).reshape(-1, 2),
    lambda x: jnp.pad(x[:, 1::2], [(0, 0), (2, 1), (0, 0)]).max(0) * jax.nn.sigmoid(x[0, 0]),
    lambda x: jnp.concatenate([jnp.log(x), jax.lax.rsqrt(x)], 1) ** 2 / jnp.arange(1, 5),
    lambda x: (7 * x).astype("int32") // 2 + jnp.any(~(x < 0) & (x != 1), 2, keepdims=True),
    lambda x: jax.lax.dynamic_slice_in_dim(x, 9, 2, 1).astype("bfloat16") * 3,
    jax.grad(lambda x: jnp.tanh(x[:, 1:] @ x[0].T).sum()),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_same_as_jax(formula):
    x = jnp.asarray(np.random.default_rng(0).normal(size=(2, 3, 4)), "float32")
    with jax.disable_jit(), with_shortcuts(jax):
        ours = formula(x)
    theirs = jax.jit(formula)(x)
    assert jax.typeof(ours) == jax.typeof(theirs)
    np.testing.assert_allclose(*(np.asarray(a, "float32") for a in (ours, theirs)), 1e-5, 1e-6)


def test_nothing_is_compiled_and_jax_is_left_as_it_was():
    compiled, before = [], jax.lax.add_p.impl
    x = jax.device_put(np.ones((13, 17), "float32"))
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event)
    )
    with jax.disable_jit(), with_shortcuts(jax):
        assert float((x + x).sum()) == 442
    jax.monitoring.clear_event_listeners()
    assert not [event for event in compiled if "backend_compile" in event]
    assert jax.lax.add_p.impl is before
