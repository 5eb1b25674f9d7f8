"""Knowing what a class is: spellings of Keras, bases in other files, and versions."""

import pytest

BODY = "\n\nclass Double({}):\n    def call(self, inputs, mask=None):\n        return inputs * 2\n"
STACKED = """
    import keras

    model = keras.Sequential([
        keras.layers.Masking(), keras.layers.GRU(4, return_sequences=True), keras.layers.GRU(4)
    ])
"""


@pytest.mark.parametrize(
    ("imports", "base"),
    [
        ("import keras", "keras.Layer"),
        ("import keras.layers as kl", "kl.Layer"),
        ("import tensorflow as tf", "tf.keras.layers.Layer"),
        ("import tensorflow.compat.v1 as tf", "tf.keras.layers.Layer"),
        ("import tensorflow as tf\nkeras = tf.keras\nL = keras.layers", "L.Layer"),
        ("import tensorflow as tf, tf_keras", "tf_keras.layers.Layer"),
        ("from keras_core import layers", "layers.Layer"),
        ("from tensorflow.python.keras.engine.base_layer import Layer as Base", "Base"),
        ("from keras.layers import *", "Layer"),
        (
            "try:\n    import tf_keras as keras\nexcept ImportError:\n    import keras",
            "keras.layers.Layer",
        ),
        ("try:\n    import keras\nexcept ImportError:\n    keras = None", "keras.layers.Layer"),
        ("import abc, keras", "keras.Layer, abc.ABC"),
    ],
)
def test_every_spelling_of_keras_is_known(project, imports, base):
    project.write("model.py", imports + BODY.format(base))
    assert [(f["code"], f["severity"]) for f in project.findings()] == [("MSK101", "error")]


@pytest.mark.parametrize(
    ("imports", "base"),
    [
        ("from .base import Base", "Base"),
        ("from . import base", "base.Base"),
        ("from .. import Exported", "Exported"),
        ("import pkg.layers.base", "pkg.layers.base.Base"),
        ("from pkg.layers.base import *", "Base"),
        ("from pkg.layers.base import keras", "keras.Layer"),
    ],
)
@pytest.mark.parametrize("top", ["", "src/"])
def test_a_base_in_another_file_resolves_when_one_file_is_named(project, top, imports, base):
    project.write(f"{top}pkg/__init__.py", "from .layers.base import Base as Exported\n")
    project.write(f"{top}pkg/layers/__init__.py", "")
    project.write(f"{top}pkg/layers/base.py", project.BASE)
    path = project.write(f"{top}pkg/layers/model.py", imports + BODY.format(base))
    assert project.codes(path) == ["MSK101"]


def test_the_src_setting_adds_a_place_for_imports_to_start(project):
    project.write("lib/python/base.py", project.BASE)
    project.write("app/model.py", project.LAYER)
    assert project.codes("app") == []
    project.write("pyproject.toml", '[tool.masklint]\nsrc = ["lib/python"]\n')
    assert project.codes("app") == ["MSK101"]


def test_a_mixin_counts_only_before_the_keras_base(project):
    mixin = "import keras\nclass Keeps:\n    def compute_mask(self, x, mask=None): return mask"
    project.write("before.py", mixin + BODY.format("Keeps, keras.Layer"))
    project.write("after.py", mixin + BODY.format("keras.Layer, Keeps"))
    assert [finding["path"] for finding in project.findings()] == ["after.py"]


def test_user_code_is_never_run(project):
    project.write("base.py", "open('ran', 'w')\n" + project.BASE)
    project.write("model.py", project.LAYER)
    assert project.codes() == ["MSK101"]
    assert not (project.root / "ran").exists()


def test_cycles_of_imports_and_of_classes_give_no_finding(project):
    project.write("base.py", "from other import Other as Base\nfrom other import *\n")
    project.write("other.py", "from base import Base as Other\nfrom base import *\n")
    project.write("model.py", project.LAYER)
    project.write("a.py", "from b import Double as Base" + BODY.format("Base"))
    project.write("b.py", "from a import Double as Base" + BODY.format("Base"))
    assert project.codes() == []


def test_a_mask_made_in_another_file_is_followed(project):
    project.write(
        "inputs.py",
        "import keras\ndef embed(ids):\n"
        "    return keras.layers.Embedding(9, 4, mask_zero=True)(ids)\n",
    )
    project.write(
        "model.py",
        "import keras\nfrom inputs import embed\ndef read(ids):\n"
        "    return keras.layers.GRU(4)(embed(ids) * 2)\n",
    )
    (finding,) = project.findings("model.py")
    assert (finding["code"], finding["related"][0]["path"]) == ("MSK302", "inputs.py")


def test_a_finding_of_some_versions_is_a_warning_that_names_them(project):
    project.write("model.py", STACKED)
    (finding,) = project.findings()
    assert finding["severity"] == "warning"
    assert finding["message"].endswith("(on Keras 3.16)")
    assert [f["severity"] for f in project.findings("--keras-version", "3.16")] == ["error"]
    assert project.codes("--keras-version", "3.15") == project.codes("--keras-version", "2") == []


@pytest.mark.parametrize(
    ("name", "content", "severities"),
    [
        ("pyproject.toml", '[tool.masklint]\nkeras-version = "3.16"', ["error"]),
        ("pyproject.toml", '[project]\ndependencies = ["keras>=3.16", "numpy"]', ["error"]),
        ("pyproject.toml", '[project]\ndependencies = ["keras >=3.4, <3.16"]', []),
        ("pyproject.toml", '[tool.poetry.dependencies]\nkeras = "^3.4"', ["warning"]),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntensorflow = "~2.12"', []),
        ("requirements.txt", "tensorflow==2.15.1\r\n", []),
        (
            "requirements.txt",
            "# keras==2.1\nkeras-tuner==1.4\nKeras==3.16.0  # pinned\n",
            ["error"],
        ),
        ("requirements.txt", "tensorflow>=2.4\n", ["warning"]),
        ("setup.py", "setup(install_requires=['keras<3'])", []),
        ("environment.yml", "dependencies:\n  - keras=3.8\n", []),
    ],
)
def test_the_version_comes_from_the_project(project, name, content, severities):
    project.write(name, content)
    project.write("app/model.py", STACKED)
    assert [finding["severity"] for finding in project.findings("app")] == severities


def test_a_flag_that_is_a_class_attribute_is_lost_on_keras_2_only(project):
    project.write(
        "model.py", "import keras\nclass Keeps(keras.layers.Layer):\n    supports_masking = True\n"
    )
    assert project.codes("--keras-version", "2.15") == ["MSK102"]
    assert project.codes("--keras-version", "3") == []


def test_a_generic_layer_may_be_made_with_its_type_arguments(project):
    layer = "class Gate[T](keras.Layer):\n    def call(self, x):\n        return x * 2\n"
    model = "keras.Sequential([keras.layers.Masking(), Gate[int](), keras.layers.GRU(4)])\n"
    project.write("model.py", f"import keras\n{layer}{model}")
    assert project.codes() == ["MSK301"]
