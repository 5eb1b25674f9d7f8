import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "keras", ["None", "types.ModuleType('keras')"], ids=["missing", "older-than-3"]
)
def test_importing_without_keras_3_says_what_to_install(keras):
    code = f"import sys, types; sys.modules['keras'] = {keras}; import masklint.losses"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    message = done.stderr.splitlines()[-1]
    assert message.startswith("ImportError: masklint.losses needs Keras 3")
    assert 'pip install ".[tensorflow]"' in message


@pytest.mark.slow
def test_the_public_way_is_taken_when_private_names_have_gone():
    command = [sys.executable, "-m", "losses.without_private_names"]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.split() == ["same"], done.stderr[-5000:]
