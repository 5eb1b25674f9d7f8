import os
from importlib.metadata import version

import keras
import pytest

# On JAX nearly all the time goes on compiling code that then runs for microseconds, so XLA gets
# its quickest code generator. It aborts on a flag that it does not know, hence the release.
if keras.backend.backend() == "jax":
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    if version("jaxlib").startswith("0.10."):
        os.environ.setdefault(
            "XLA_FLAGS",
            "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1",
        )


@pytest.fixture(autouse=True, scope="module")
def strict_autograph():
    """Code that AutoGraph cannot read would print a warning in users' own `tf.function`s."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")
        yield
