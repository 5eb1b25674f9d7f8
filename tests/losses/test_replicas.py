"""`tf.distribute`, `keras.distribution` on JAX, and torch's processes, against one device."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from .support import BACKEND

# JAX's arrays are global, so there the losses have nothing to do but to survive being sharded.
KINDS = ["fused", "add_loss", "ctc"]
KINDS += (
    []
    if BACKEND == "jax"
    else ["regularized", "wrapped", "function", "masked_function", "whole_rows"]
)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch" and sys.platform != "linux", reason="forks, and names `lo`")
def test_two_unevenly_padded_replicas_equal_one_device():
    done = subprocess.run(
        [sys.executable, "-m", "losses.two_replicas", *KINDS],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-5000:]
    assert [word for word in done.stdout.split() if word in KINDS] == KINDS
