import runpy
import sys
from pathlib import Path

import keras
import pytest

FIXTURES = Path(__file__).parents[2] / "fixtures" / "audit"
sys.path.insert(0, str(FIXTURES))


def pytest_collection_modifyitems(items):
    """Keras warns about each mask that these models lose on purpose."""
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("ignore::UserWarning"))


@pytest.fixture(autouse=True)
def same_weights_every_time():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def reviews_file():
    return FIXTURES / "reviews.py"


@pytest.fixture(scope="session")
def reviews(reviews_file):
    return runpy.run_path(str(reviews_file))
