import subprocess
import sys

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
