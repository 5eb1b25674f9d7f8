"""The Keras version comes from what a project's own tools would install."""

import pytest

from masklint.errors import UsageError
from masklint.sources.dependencies.requirements import declared_releases

ANY = None
NEW, OLD, TWO, THREE = ((3, 16), (3, 16)), ((2, 12), (2, 12)), ((2, 0), (2, 39)), ((3, 0), (3, 39))
FROM_NEW = ((3, 16), (3, 39))
PROJECT, POETRY = "[project]\ndependencies = ", "[tool.poetry.dependencies]\n"
LOCK = '[[package]]\nname = "keras"\nversion = "3.16.0"\n'
SORTED_LOCK = "package:\n- name: keras\n  platform: linux-64\n  url: x\n  version: 3.16.0\n"
CASES = [
    ({"conda-lock.yml": SORTED_LOCK}, NEW),
    ({"requirements.txt": "Keras[x] == 3.16.0 ; python_version > '3'  # keras==2"}, NEW),
    ({"requirements.txt": "keras==3.16.0 \\\n    --hash=sha256:ab\n"}, NEW),
    ({"requirements.txt": "keras==3.16.0rc1"}, NEW),
    ({"requirements.txt": "keras>3.16.0,<3.17"}, NEW),
    ({"requirements.txt": "keras~=3.16"}, FROM_NEW),
    ({"requirements.txt": "keras=2.12.0=py310_0"}, OLD),
    ({"requirements.txt": "keras==3.16.0\r\n".encode("utf-16")}, NEW),
    ({"requirements.txt": "keras==3.16.0\r\n".encode("utf-8-sig")}, NEW),
    (
        {
            "requirements.txt": "-r a/b.txt",
            "a/b.txt": "-rc.txt\n-r b.txt",
            "a/c.txt": "keras==3.16",
        },
        NEW,
    ),
    ({"requirements.txt": "keras>=2\n-c pins.txt\n-r gone.txt", "pins.txt": "keras==3.16"}, NEW),
    ({"requirements/base.txt": "keras==3.16"}, NEW),
    ({"requirements.txt": "keras==3.16", "requirements-old.txt": "keras==2.12"}, NEW),
    (
        {"requirements-a.txt": "keras==3.16", "requirements-b.txt": "keras==2.12"},
        ((2, 12), (3, 16)),
    ),
    ({"requirements.txt": "tensorflow-intel==2.15.0"}, TWO),
    ({"requirements.txt": "tensorflow_aarch64==2.17.0"}, THREE),
    ({"requirements.txt": "tf-nightly==2.21.0.dev20250101"}, THREE),
    ({"requirements.txt": "tensorflow-gpu==1.15"}, TWO),
    ({"requirements.txt": "tensorflow==2.19\ntf_keras"}, ((2, 16), (3, 39))),
    ({"requirements.txt": "keras>=2\ntensorflow==2.19"}, THREE),
    (
        {"requirements.txt": "keras==3.16; os_name=='a'\nkeras==2.12; os_name=='b'"},
        ((2, 12), (3, 16)),
    ),
    ({"requirements.txt": "keras-tuner==1.4\ntensorflow-hub==0.12\nkeras"}, ANY),
    ({"requirements.txt": "You need keras 2 for this"}, ANY),
    ({"pyproject.toml": PROJECT + '["keras (>=3.16.0,<4.0.0)"]'}, FROM_NEW),
    ({"pyproject.toml": PROJECT + '["keras"]\ndescription = "From TensorFlow 1"'}, ANY),
    ({"pyproject.toml": PROJECT + '["keras>=3"]', "uv.lock": LOCK}, NEW),
    ({"pyproject.toml": '[project.optional-dependencies]\nk = ["keras==3.16"]'}, NEW),
    ({"pyproject.toml": '[dependency-groups]\na = [{include-group = "b"}, "keras==3.16"]'}, NEW),
    (
        {
            "pyproject.toml": '[tool.setuptools.dynamic]\ndependencies.file = ["d"]',
            "d": "keras==3.16",
        },
        NEW,
    ),
    ({"pyproject.toml": POETRY + 'keras = "^3.16"'}, FROM_NEW),
    ({"pyproject.toml": POETRY + 'keras = "~3.16"'}, NEW),
    ({"pyproject.toml": POETRY + 'keras = "*"'}, ANY),
    ({"pyproject.toml": POETRY + 'keras = {extras = ["x"], version = "3.16.0"}'}, NEW),
    (
        {"pyproject.toml": POETRY + 'keras = [{version = "2.12.*"}, {version = "3.16"}]'},
        ((2, 12), (3, 16)),
    ),
    (
        {"pyproject.toml": '[tool.poetry.group.a.dependencies]\nkeras = "2.12 || 3.16"'},
        ((2, 12), (3, 16)),
    ),
    ({"pyproject.toml": "dynamic = = 3"}, ANY),
    ({"pyproject.toml": '[tool.pixi.pypi-dependencies]\nkeras = "==2.12"'}, OLD),
    ({"pixi.toml": '[dependencies]\nkeras = "3.16.*"'}, NEW),
    ({"pixi.toml": '[dependencies]\nkeras = {version = ">=3.16,<4", build = "py*"}'}, FROM_NEW),
    ({"pixi.toml": '[target.linux-64.dependencies]\ntensorflow = "2.15.*"'}, TWO),
    ({"pixi.toml": '[feature.gpu.pypi-dependencies]\nkeras = "==3.16"'}, NEW),
    ({"Pipfile": '[packages]\rkeras = "==2.12"\r'}, OLD),
    ({"setup.cfg": "[options]\rinstall_requires =\r  keras==2.12"}, OLD),
    ({"poetry.lock": LOCK.replace("\n", "\r\n")}, NEW),
    ({"pylock.toml": LOCK}, NEW),
    ({"conda-lock.yml": "package:\n- name: keras\n  version: 3.16.0\n"}, NEW),
    ({"Pipfile": '[packages]\nkeras = "==2.12"'}, OLD),
    ({"Pipfile.lock": '{"default": {"keras": {"version": "==2.12.0"}}}'}, OLD),
    ({"setup.py": 'setup(description="keras 3", install_requires=["keras==2.12"])'}, OLD),
    ({"setup.cfg": "[options]\ninstall_requires =\n  numpy\n  keras==2.12"}, OLD),
    ({"setup.cfg": "[options.extras_require]\nk = keras==2.12"}, OLD),
    ({"environment.yml": "dependencies:\n  - keras=3.16.0=pyh_0"}, NEW),
    ({"environment.yml": "dependencies:\n  - keras=3"}, THREE),
    ({"environment.yml": "dependencies:\n  - conda-forge::keras 3.16.* 0_py"}, NEW),
    ({"environment.yml": "dependencies:\n  - keras >=3.16,<4"}, FROM_NEW),
    ({"environment.yml": "dependencies:\n  - pip:\n    - keras==2.12"}, OLD),
    ({"environment.yml": "name: keras 2\ndependencies: [keras]"}, ANY),
    ({"env.yml": "dependencies: {{ keras }}=3"}, ANY),
]


@pytest.mark.parametrize(("files", "ends"), CASES, ids=[repr(files)[:70] for files, _ in CASES])
def test_the_oldest_and_the_newest_release_allowed(tmp_path, files, ends):
    (tmp_path / ".git").mkdir()
    (tmp_path / "app").mkdir()
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    releases = declared_releases(str(tmp_path / "app"))
    assert ((releases[0], releases[-1]) if releases else ANY) == ends


@pytest.mark.parametrize(
    "name", ["pyproject.toml", "pixi.toml", "Pipfile.lock", "setup.cfg", "environment.yml"]
)
def test_a_malformed_file_that_may_pin_keras_is_an_error(tmp_path, name):
    (tmp_path / name).write_text("dependencies: [keras=3")
    with pytest.raises(UsageError, match=rf"{name}: [^\n]+--keras-version"):
        declared_releases(str(tmp_path))
