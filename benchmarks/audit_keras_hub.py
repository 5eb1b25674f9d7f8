"""Audit keras-hub models: as published, and with a mask bug planted in each.

    pip install keras-hub safetensors huggingface_hub
    python benchmarks/audit_keras_hub.py [NAME ...]

Each measurement runs in a process of its own, so that its peak memory is its own.
"""

import json
import os
import resource
import subprocess
import sys
import time

import numpy as np

ROWS, STEPS = 8, 128
# The size of the base models. Only DistilBERT has trained weights.
SIZE = {"num_layers": 12, "num_heads": 12, "hidden_dim": 768, "intermediate_dim": 3072}
VOCABULARY = 30522


def text(prefix="", seed=0, pad=0, steps=STEPS):
    rng = np.random.default_rng(seed)
    real = np.arange(steps) < rng.integers(steps // 8, steps + 1, ROWS)[:, None]
    ids = np.where(real, rng.integers(1000, VOCABULARY, real.shape), pad).astype("int32")
    return {f"{prefix}token_ids": ids, f"{prefix}padding_mask": real.astype("int32")}


def topics():
    return np.arange(ROWS) % 2


def next_tokens(x, prefix=""):
    """Targets and sample weights, as keras-hub's preprocessors make them."""
    ids, real = x[f"{prefix}token_ids"], x[f"{prefix}padding_mask"]
    shift = ((0, 0), (0, 1))
    return np.pad(ids[:, 1:], shift), np.pad(real[:, 1:], shift).astype("float32")


def per_token(model):
    """The default loss of keras-hub's language models divides by padded steps too."""
    import keras

    loss = keras.losses.SparseCategoricalCrossentropy(
        from_logits=True, reduction="mean_with_sample_weight"
    )
    model.compile("adam", loss)
    return model


def distilbert(models):
    preset = "hf://distilbert/distilbert-base-uncased"
    backbone = models.DistilBertBackbone.from_preset(preset)
    return models.DistilBertTextClassifier(backbone, 2), text(), topics()


def bert(models):
    x = {**text(), "segment_ids": np.zeros((ROWS, STEPS), "int32")}
    return models.BertTextClassifier(models.BertBackbone(VOCABULARY, **SIZE), 2), x, topics()


def roberta(models):
    return models.RobertaBackbone(VOCABULARY, **SIZE), text(pad=1)


def gpt2(models):
    x = text()
    return (
        per_token(models.GPT2CausalLM(models.GPT2Backbone(VOCABULARY, **SIZE))),
        x,
        *next_tokens(x),
    )


def llama(models):
    size = {name: value for name, value in SIZE.items() if name != "num_heads"}
    backbone = models.LlamaBackbone(VOCABULARY, num_query_heads=12, num_key_value_heads=4, **size)
    x = text()
    return per_token(models.LlamaCausalLM(backbone)), x, *next_tokens(x)


def bart(models):
    x = {**text("encoder_", pad=1), **text("decoder_", seed=1, pad=1, steps=STEPS // 2)}
    model = models.BartSeq2SeqLM(models.BartBackbone(VOCABULARY, **{**SIZE, "num_layers": 6}))
    return per_token(model), x, *next_tokens(x, "decoder_")


def t5(models):
    x = {**text("encoder_"), **text("decoder_", seed=1, steps=STEPS // 2)}
    return models.T5Backbone(VOCABULARY, **{**SIZE, "num_layers": 6}), x


def gpt2_default_loss(models):
    x = text()
    return models.GPT2CausalLM(models.GPT2Backbone(VOCABULARY, **SIZE)), x, *next_tokens(x)


def forget(*arguments):
    """The layer ignores these arguments, and the masks that Keras attached to its inputs."""

    def plant(layer):
        def call(self, *args, **kwargs):
            args = [tensor * 1 for tensor in args]
            return original(self, *args, **{k: v for k, v in kwargs.items() if k not in arguments})

        rewrite(layer, call)
        original = type(layer).__base__.call

    return plant


def centre_over_time(layer):
    """A causal decoder needs no mask for right padding, so give it a step that does."""
    import keras

    def call(self, *args, **kwargs):
        output = original(self, *args, **kwargs)
        return output - keras.ops.mean(output, axis=1, keepdims=True)

    rewrite(layer, call)
    original = type(layer).__base__.call


def rewrite(layer, call):
    kind = type(layer)
    layer.__class__ = type(kind.__name__, (kind,), {"call": call})


# Each model, the layer that gets the bug, and the bug.
MODELS = {
    "distilbert": (distilbert, "transformer_layer_3", forget("padding_mask")),
    "bert": (bert, "transformer_layer_0", forget("padding_mask")),
    "roberta": (roberta, "transformer_layer_5", forget("padding_mask")),
    "gpt2": (gpt2, "transformer_layer_2", centre_over_time),
    "llama": (llama, "transformer_layer_4", centre_over_time),
    "bart": (bart, "transformer_decoder_layer_1", forget("encoder_padding_mask")),
    # The first layer folds the mask into the position bias that all the others reuse.
    "t5": (t5, "transformer_encoder_layer_0", forget("attention_mask")),
    "gpt2-default-loss": (gpt2_default_loss, None, None),
}


def measure(name, task):
    import keras
    import keras_hub

    import masklint

    keras.utils.set_random_seed(0)
    build, victim, plant = MODELS[name]
    model, *data = build(keras_hub.models)
    result = {"parameters": model.count_params()}
    if task == "planted":
        plant(getattr(model, "backbone", model).get_layer(victim))
    start = time.perf_counter()
    if task == "train":
        if len(data) == 1:  # A backbone has no loss of its own.
            model.compile("adam", "mse")
            shapes = model.compute_output_shape(keras.tree.map_structure(np.shape, data[0]))
            data.append(keras.tree.map_shape_structure(lambda s: np.zeros(s, "float32"), shapes))
        model.train_on_batch(*data)
    else:
        report = masklint.audit(model, *data)
        result["findings"] = [f"{f.code} {f.layer}" for f in report.findings]
        result["skipped"] = [f"{check.name}: {check.reason}" for check in report.skipped]
    result["seconds"] = time.perf_counter() - start
    result["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps(result))


def in_own_process(name, task):
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
    command = [sys.executable, __file__, "--measure", name, task]
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        sys.exit(f"{name} ({task}) failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def main(names):
    print(
        "| Model | Parameters | Audit | Memory | Of one training step | Findings | With the bug |"
    )
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name in names or MODELS:
        step, clean = in_own_process(name, "train"), in_own_process(name, "audit")
        caught = "-"
        if victim := MODELS[name][1]:
            planted = in_own_process(name, "planted")
            first = next(iter(planted["findings"]), "missed")
            place = "right layer" if victim in first.replace(" ", "/").split("/") else "WRONG LAYER"
            caught = f"{first.split()[0]}, {place}"
        print(
            f"| {name} | {clean['parameters'] / 1e6:.0f}M | {clean['seconds']:.0f} s "
            f"| {clean['megabytes']:,.0f} MB | {clean['megabytes'] / step['megabytes']:.2f}x "
            f"| {', '.join(clean['findings'] + clean['skipped']) or 'none'} | {caught} |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(*sys.argv[2:])
    else:
        main(sys.argv[1:])
