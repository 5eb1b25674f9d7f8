import keras
import pytest


@pytest.fixture(autouse=True)
def quick_compiling():
    """On JAX these tests would spend most of their time in XLA's optimiser."""
    if keras.backend.backend() != "jax":
        yield
        return
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
