"""A search for a name stays right as files change."""

import json
import random

import pytest

from masklint.sources.store import Store

WORDS = ["Block", "Blocks", "my_Block", "build"]


def test_only_code_and_whole_words_count(tmp_path):
    cells = [
        {"cell_type": "markdown", "source": "build"},
        {"cell_type": "code", "source": "\nBlock"},
    ]
    (tmp_path / "a.ipynb").write_text(json.dumps({"cells": cells}))
    (tmp_path / "b.py").write_text("Blocks, my_Block, x.build()")
    found = [Store().mentioning(str(tmp_path), word).paths for word in ("Block", "build")]
    assert found == [[str(tmp_path / "a.ipynb")], [str(tmp_path / "b.py")]]


@pytest.mark.parametrize("searches", [0, 200])
def test_answers_that_are_kept_agree_with_fresh_ones(tmp_path, monkeypatch, searches):
    monkeypatch.setattr("masklint.sources.store._SEARCHES_BEFORE_LISTING_WORDS", searches)
    draw, root, store, texts = random.Random(0), str(tmp_path), Store(), {}
    for _ in range(300):
        path = tmp_path / f"{draw.randrange(4)}.py"
        texts[path] = draw.sample(WORDS, draw.randrange(3))
        content = " ".join(texts[path]).encode()
        step = draw.choice(["save", "type", "delete"])
        if step == "save":
            path.write_bytes(content)
        elif step == "delete":
            path.unlink(missing_ok=True)
            texts[path] = []
        store.changed(str(path), content if step == "type" else None)
        if draw.random() < 0.1:  # A later run starts from the stored index.
            store = Store(json.loads(json.dumps(store.indexes)))
            texts = {file: file.read_text().split() for file in tmp_path.iterdir()}
        word = draw.choice(WORDS)
        search = store.mentioning(root, word)
        assert search.paths == sorted(str(file) for file in texts if word in texts[file])
        assert store.digest_of(search.key) == search.digest
