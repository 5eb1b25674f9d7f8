"""What the head of a `FusedOutputModel` computes, and whether the fused loss can stand in."""

import inspect

import keras
from keras import ops

from masklint.internals import get_keras_mask, layers_in, set_keras_mask
from masklint.losses.backends import Tensor
from masklint.losses.steps import Projection


def check_head(body: keras.Layer, head: keras.Layer) -> None:
    if not isinstance(head, keras.Layer):
        raise ValueError(f"`head` must be a Keras layer, but it is {head!r}.")
    if is_tied(head) and embeddings_named(body, head.name) != [head]:
        raise ValueError(
            f"To tie weights, `head` must be the one Embedding named {head.name!r} in `body`."
        )


def is_tied(head: keras.Layer) -> bool:
    return isinstance(head, keras.layers.Embedding)


def embeddings_named(body: keras.Layer, name: str) -> list[keras.Layer]:
    return [layer for layer in layers_in(body) if is_tied(layer) and layer.name == name]


def logits(head: keras.Layer, hidden: Tensor) -> Tensor:
    """The head's own result, with the mask of `hidden` even if the head drops it."""
    mask = get_keras_mask(hidden)
    if is_tied(head) and not _is_reversible(head):
        return Projection(hidden, _table_as_kernel(head), mask=mask).logits()
    result = head(hidden, reverse=True) if is_tied(head) else head(hidden)
    if keras.tree.is_nested(result):
        raise ValueError("`head` must give one tensor of logits, but it gave several.")
    if get_keras_mask(result) is None and tuple(result.shape[:-1]) == tuple(hidden.shape[:-1]):
        set_keras_mask(result, mask)
    return result


def weights_to_fuse(head: keras.Layer, hidden: Tensor) -> dict[str, Tensor] | None:
    """The `kernel` and `bias` if the head does nothing but project with them, else `None`.

    A head can be quantised or given LoRA at any time, so this is asked anew for every step.
    """
    if is_tied(head) and not _is_reversible(head):
        return {"kernel": _table_as_kernel(head)}
    if head.quantization_mode or head.activity_regularizer or callable(vars(head).get("call")):
        return None
    if _computes_as(head, keras.layers.Dense) and head.activation is keras.activations.linear:
        if not head.built:
            head.build(hidden.shape)
        return {"kernel": head.kernel, "bias": head.bias}
    reversible = getattr(keras.layers, "ReversibleEmbedding", None)
    if reversible and _computes_as(head, reversible) and head.logit_soft_cap is None:
        tied = head.tie_weights
        return {"kernel": ops.transpose(head.embeddings) if tied else head.reverse_embeddings}
    return None


def _computes_as(head: keras.Layer, kind: type[keras.Layer]) -> bool:
    """Whether `head` is a `kind`, or of a subclass that adds nothing to it."""
    classes = type(head).__mro__
    return kind in classes and not any(
        callable(value) or isinstance(value, property)
        for subclass in classes[: classes.index(kind)]
        for value in vars(subclass).values()
    )


def _is_reversible(head: keras.Layer) -> bool:
    """Whether the embedding can project by itself, as `ReversibleEmbedding` does."""
    return "reverse" in inspect.signature(type(head).call).parameters


def _table_as_kernel(head: keras.Layer) -> Tensor:
    """The vector that the embedding gives for each token, as a column."""
    if _computes_as(head, keras.layers.Embedding) and not head.quantization_mode:
        return ops.transpose(head.embeddings)
    # Not `head(...)`, which would apply an activity regularizer to the whole table.
    look_up = head.quantized_call if head.quantization_mode else head.call
    return ops.transpose(look_up(ops.arange(head.input_dim, dtype="int32")[:, None])[:, 0])
