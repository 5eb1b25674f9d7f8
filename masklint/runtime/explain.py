"""Put a blame into words: what went wrong in which layer, and the change that mends it."""

from __future__ import annotations

import inspect
from typing import Any

from masklint.finding import Finding
from masklint.runtime.blame import Blame
from masklint.runtime.framework import Framework
from masklint.runtime.source import placed_at, users_function
from masklint.runtime.trace import Call

CODES = {
    "dropped": "MSK401",
    "erased": "MSK401",
    "stripped": "MSK401",
    "never made": "MSK402",
    "not handed": "MSK402",
    "wrong steps": "MSK403",
    "wrong shape": "MSK403",
    "reads": "MSK404",
    "penalty": "MSK406",
}

_SET_FLAG = "set `self.supports_masking = True` in `__init__`, after `super().__init__()`"
_ZERO_PADDING = "`ops.where(mask[..., None], x, 0)`"
_ADVICE_FOR_READERS = {
    "GlobalMaxPool": (
        "take the maximum of `ops.where(mask[..., None], x, -1e9)` in a layer of your own"
    ),
    "Flatten": (
        f"zero the padded steps first, with {_ZERO_PADDING}, or pool with a layer that uses the "
        "mask"
    ),
    "Conv": (
        f"zero the padded steps before each convolution, with {_ZERO_PADDING}, and pass the mask "
        "around it"
    ),
    "Pooling": (
        f"zero the padded steps first, with {_ZERO_PADDING}, and pool the mask in the same way"
    ),
    "Normalization": "normalise over the features alone, as `LayerNormalization(axis=-1)` does",
    "Attention": "check the masks that it is given: a padded key must be false in each",
    "Add": (
        "left padding shifts absolute positions: pad on the right, or count positions with "
        "`ops.cumsum(mask, axis=1)`"
    ),
    "Softmax": "add -1e9 to the scores of padded steps before the softmax",
}


class Explainer:
    def __init__(self, framework: Framework) -> None:
        self.framework, self.layers = framework, framework.keras.layers

    def finding(self, blame: Blame, victim: str = "") -> Finding:
        """`victim` says what went wrong for want of the mask, if not that a layer read padding."""
        reader = self.name(blame.reader) if blame.reader else ""
        victim = victim or f"{reader} reads the padding"
        message, advice = {
            "dropped": self._dropped,
            "erased": self._erased,
            "stripped": self._stripped,
            "never made": self._never_made,
            "not handed": self._not_handed,
            "wrong steps": self._wrong_steps,
            "wrong shape": self._wrong_shape,
            "reads": self._reads,
            "penalty": self._penalty,
        }[blame.fault](blame, victim)
        if blame.also_drop:
            later = ", ".join(self.name(call) for call in blame.also_drop)
            advice += f". The mask also has to get past {later}"
        is_wrong = blame.fault.startswith("wrong")
        return self.at(blame.call, CODES[blame.fault], message, advice, is_wrong)

    def at(
        self, call: Call, code: str, message: str, advice: str, in_mask: bool = False
    ) -> Finding:
        place = self._place(call)
        methods = ("compute_mask", "call") if in_mask else ("call",)
        finding = Finding(code, "error", message, advice=advice, layer=place.path)
        return placed_at(finding, users_function(place.layer, *methods))

    def name(self, call: Call) -> str:
        kind = type(call.layer).__name__
        if self.framework.is_operation(call.layer):
            return f"the operation `{getattr(call.layer, 'symbol', None) or kind}`"
        return f"{kind} `{call.layer.name}`"

    def _place(self, call: Call) -> Call:
        """The layer that the user would edit, or would know the spot by."""
        parent = call.parent
        if parent is None:
            return call
        if self.framework.is_operation(call.layer):  # It has no name, so go by a layer beside it.
            reached = {call}
            for later in parent.children[call.position + 1 :]:
                if any(seen.source and seen.source.call in reached for seen in later.inputs):
                    if not self.framework.is_operation(later.layer):
                        return later
                    reached.add(later)
            earlier = parent.children[: call.position][::-1]
            return next((c for c in earlier if not self.framework.is_operation(c.layer)), parent)
        in_own_layer = not isinstance(parent.layer, self.framework.keras.Model)
        return parent if in_own_layer and not self._is_own(call) else call

    def _is_own(self, call: Call) -> bool:
        return users_function(call.layer, "call", "compute_mask") is not None

    def _dropped(self, blame: Blame, victim: str) -> tuple[str, str]:
        call, layer, layers = blame.call, blame.call.layer, self.layers
        recurrent = (layers.RNN, layers.Bidirectional, layers.TimeDistributed)
        if self.framework.is_operation(layer):
            advice = (
                "use the matching layer (`layers.Add()([a, b])` for `a + b`), or pass `mask=` to "
                "the layer that needs it"
            )
        elif isinstance(layer, layers.Lambda):
            advice = "give the Lambda `mask=lambda inputs, mask: mask`"
        elif isinstance(layer, recurrent) and self.framework.version.startswith("3.16."):
            advice = (
                f"Keras {self.framework.version} is at fault: in 3.15.1 this layer passes the "
                "mask on. Set `layer.supports_masking = True` on it before calling it, and again "
                "after loading the model, or install `keras==3.15.1`"
            )
        elif self._is_own(call) and not any(seen.mask is not None for seen in call.inputs):
            advice = (
                "define `compute_mask` to return the inner layer's, as in "
                "`self.embedding.compute_mask(inputs)`"
            )
        elif self._is_own(call) and users_function(layer, "compute_mask"):
            advice = "return the mask from `compute_mask`, since the output is still a sequence"
        elif self._is_own(call) or self._place(call) is not call:
            advice = _SET_FLAG + _flag_mistake(layer)
        elif len(call.inputs) > 1:
            advice = "give every input a mask: Keras drops it when one of them has none"
        else:
            advice = (
                "take the mask from before this layer and pass it as `mask=` to the layer that "
                "needs it, or wrap this layer in one that sets `supports_masking`"
            )
        return f"{self.name(call)} drops the mask, so {victim}", advice

    def _erased(self, blame: Blame, victim: str) -> tuple[str, str]:
        return (
            f"{self.name(blame.call)} takes the mask off its own input, so {victim}",
            f"Keras {self.framework.version} is at fault: attention clears the mask of the tensor "
            "it is given. Give it a copy, as in `h = layers.Rescaling(1.0)(x)` or a normalised "
            "`x`, or pass masks to later layers explicitly",
        )

    def _stripped(self, blame: Blame, victim: str) -> tuple[str, str]:
        return (
            f"an operation in the `call` of {self.name(blame.call)} strips the mask, so {victim}",
            "a mask does not survive `+`, `*`, a slice or a concatenation. Keep it in a variable "
            "(a `mask` argument, or `layer.compute_mask(x)`) and pass it on as `mask=`",
        )

    def _never_made(self, blame: Blame, victim: str) -> tuple[str, str]:
        if isinstance(blame.call.layer, self.layers.Embedding):
            return (
                f"{self.name(blame.call)} makes no mask, so {victim}",
                "pad with 0 and pass `mask_zero=True`, or pass `mask=ids != pad` to the layers "
                "that mix steps",
            )
        return (
            f"nothing makes a mask for this input, so {victim}",
            "start with `layers.Masking(mask_value=...)`, set to the padding value",
        )

    def _not_handed(self, blame: Blame, victim: str) -> tuple[str, str]:
        parameters = inspect.signature(self._place(blame.call).layer.call).parameters
        names = [name for name in parameters if "mask" in name] or ["mask"]
        return (
            f"the model's mask is not handed to this layer, or not as it expects, so {victim}",
            f"pass it as {' or '.join(f'`{name}=`' for name in names)}, true for real steps",
        )

    def _wrong_steps(self, blame: Blame, victim: str) -> tuple[str, str]:
        layer, layers = blame.call.layer, self.layers
        assert blame.seen is not None and blame.seen.mask is not None
        marks_all = bool(blame.seen.mask[0].all())
        if isinstance(layer, layers.Masking):
            advice = (
                f"padding is not {layer.mask_value!r} when it gets here. Put Masking before any "
                "layer that changes values, with `mask_value` set to the padding value"
            )
        elif isinstance(layer, layers.Embedding):
            advice = "`mask_zero` masks id 0 only. Pad with 0, or pass `mask=ids != pad` explicitly"
        elif getattr(layer, "go_backwards", False):
            advice = (
                "`go_backwards` reverses the outputs but not the mask. Flip the outputs back, or "
                "use `Bidirectional`"
            )
        elif not self._is_own(blame.call) and len(blame.call.inputs) > 1:
            advice = (
                "give every input the same mask, with a `Masking` layer for one that has none: a "
                "step counts as real if any input says so"
            )
        else:
            advice = (
                "have `compute_mask` return true exactly where the output is real: cut, shift or "
                "reverse the mask as `call` does the steps"
            )
        fault = "marks every step as real" if marks_all else "marks the wrong steps"
        return f"the mask from {self.name(blame.call)} {fault}, so {victim}", advice

    def _wrong_shape(self, blame: Blame, victim: str) -> tuple[str, str]:
        seen = blame.seen
        assert seen is not None and seen.mask is not None
        pooled = any(len(given.shape) > len(seen.shape) for given in blame.call.inputs)
        return (
            f"{self.name(blame.call)} puts a mask of shape {seen.mask.shape} on an output of "
            f"shape {seen.shape}, so {victim}",
            "define `compute_mask` to return `None`, since the time axis is gone"
            if pooled
            else "define `compute_mask` to resize the mask as `call` does, as in `mask[:, ::2]`",
        )

    def _reads(self, blame: Blame, _victim: str) -> tuple[str, str]:
        call = blame.call
        when = " in training" if call.training else ""
        message = f"{self.name(call)} lets padding into real positions{when}"
        kind, parameters = type(call.layer).__name__, inspect.signature(call.layer.call).parameters
        use = (
            "select with `ops.where(mask, ...)` before a sum, maximum or softmax over time, and "
            "divide by the number of real steps"
        )
        if not self._is_own(call):
            known = (text for part, text in _ADVICE_FOR_READERS.items() if part in kind)
            return message, next(
                known, f"do this in a layer of your own that takes `mask`, and {use}"
            )
        if not any("mask" in name for name in parameters):
            return message, f"take `mask=None` in `call`, and {use}"
        if (
            "mask" in parameters
            and len(call.inputs) > 1
            and len(parameters) > 2
            and not call.handed_mask
            and not self.framework.is_legacy
        ):
            return (
                message,
                "Keras leaves `mask` as None when `call` gets several tensor arguments: name it "
                f"`{next(iter(parameters))}_mask`. Then {use}",
            )
        return message, use

    def _penalty(self, blame: Blame, _victim: str) -> tuple[str, str]:
        call = blame.call
        if getattr(call.layer, "activity_regularizer", None) is not None:
            message = f"the activity regularizer of {self.name(call)} counts padded steps"
            advice = (
                "Keras never masks it. Move it to an `ActivityRegularization` layer that follows "
                f"{_ZERO_PADDING}"
            )
        else:
            message = f"what {self.name(call)} gives to `add_loss` counts padded steps"
            advice = (
                "Keras never masks it. Reduce with the mask: "
                "`masklint.losses.masked_mean(values, mask)`"
            )
        return message, advice


def _flag_mistake(layer: Any) -> str:
    lookalikes = [
        n for n in dir(layer) if n.startswith("support") and "mask" in n and n != "supports_masking"
    ]
    return f" (`{lookalikes[0]}` is not a name that Keras reads)" if lookalikes else ""
