"""Choosing a model's backbone, by testing each against the model's own `forward`."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerscope.data.records import Array, Example
from layerscope.errors import LayerscopeError, first_line
from layerscope.readers.anatomy import Unfit, frozen_copy, own_logits, same_logits
from layerscope.readers.backbone import Backbone
from layerscope.readers.fast.architectures import is_plain_encoder
from layerscope.readers.fast.encoder import Encoder
from layerscope.readers.fetching import quiet_transformers
from layerscope.readers.generic import GenericBackbone
from layerscope.readers.kernels import Kernel
from layerscope.readers.loading import Checkpoint
from layerscope.readers.records import Window
from layerscope.readers.span.windows import Windower

_CPU = torch.device("cpu")
_EXACT = Kernel(_CPU, "fp32")
_EXAMPLE = Example("probe", "Who came?", "Ada came at 9.")
_SLOPE_TOLERANCE = 0.01
_SLOPE_STEPS = (1e-2, 1e-3, 1e-4)
# A path is singular if the logits make half of their change within this first part of it.
_NEAR_ZERO = 2.0**-8


@dataclass(frozen=True)
class Probed:
    backbone_on: Callable[[Kernel], Backbone]
    # The model's own logits on the probe's passage.
    logits: Array
    # Whether the output jumps as the states leave zero, so that no integral from there converges.
    singular_at_zero: bool = False


def probe(checkpoint: Checkpoint, windower: Windower) -> Probed:
    """The fast backbone if it matches the model, else the generic one, else a refusal."""
    model, step = checkpoint.model, "running it on a question and a passage alone"
    try:
        with quiet_transformers(), torch.inference_mode(False), torch.no_grad():
            window = _window(windower, model.config.hidden_size)
            own = _own_logits(model, window)
            if not own.isfinite().all():
                raise Unfit("its own logits are not finite, as after a training that diverged")
            if _fast_path_matches(model, window, own):
                return Probed(partial(Encoder, model), own.numpy())
            step = "entering it between its blocks"
            backbone_on = partial(GenericBackbone, model, probe=window)
            return Probed(backbone_on, own.numpy(), _test(backbone_on(_EXACT), window, own))
    except (LayerscopeError, MemoryError):
        raise
    except Unfit as reason:
        cause = str(reason)
    # A model's own code can fail in any way.
    except Exception as error:
        cause = f"{step} fails ({first_line(error)})"
    raise LayerscopeError(
        f"The layers of {checkpoint.name} ({model.config.model_type}) cannot be explained: {cause}."
    )


def _window(windower: Windower, width: int) -> Window:
    """A short window. With as many tokens as units, its axes could not be told apart."""
    window = windower.windows(_EXAMPLE)[0]
    if len(window.token_ids) == width:
        return windower.windows(replace(_EXAMPLE, question="Who?"))[0]
    return window


def _own_logits(model: Any, window: Window) -> Tensor:
    """On the passage alone, since some models give the question huge negative logits."""
    if not is_plain_encoder(model.config) or model.dtype != torch.float32:
        return own_logits(frozen_copy(model, _CPU), [window], _CPU)[0, window.passage]
    # These need no copy, so they may hold things that cannot be copied.
    modes = {module: module.training for module in model.modules()}
    try:
        return own_logits(model.eval(), [window], model.device)[0, window.passage].cpu()
    finally:
        for module, training in modes.items():
            module.training = training


def _fast_path_matches(model: Any, window: Window, own: Tensor) -> bool:
    # A model whose parts were replaced may lack those that the fast path reads.
    with suppress(AttributeError, TypeError, RuntimeError):
        if is_plain_encoder(model.config):
            return same_logits(Encoder(model, _EXACT).logits([window])[0, window.passage], own)
    return False


def _test(backbone: Backbone, window: Window, own: Tensor) -> bool:
    """Raise `Unfit` unless the backbone holds all of the model. Returns `singular_at_zero`."""
    layers, logits = backbone.layers([window], backbone.embed([window]))
    if not same_logits(logits[0, window.passage], own):
        raise Unfit("it gives other logits each time that it runs")
    ids = window.token_ids.copy()
    for part in (window.question, window.passage):
        ids[part] = np.roll(ids[part], 1)
    other, singular = replace(window, token_ids=ids), False
    for layer, states in enumerate(layers):
        # Given other tokens and this window's states, the logits must be this window's.
        scaled = torch.cat([states, _NEAR_ZERO * states, 0 * states])
        whole, near_zero, zero = backbone.resume([other] * 3, {layer: scaled})[:, window.passage]
        if not same_logits(whole, own):
            raise Unfit(f"something besides the states of layer {layer} reaches the answer")
        singular |= not (near_zero - zero).norm() <= (whole - zero).norm() / 2
    if not _gradient_is_true(backbone, window, layers[0]):
        raise Unfit("the gradient that it computes is not the slope of its logits")
    return singular


def _gradient_is_true(backbone: Backbone, window: Window, embedded: Tensor) -> bool:
    """Some models approximate their backward pass, or cut it."""

    def value(states: Tensor) -> Tensor:
        logits = backbone.resume([window] * len(states), {0: states})
        return logits[:, window.passage[0]].sum(dim=-1)

    with torch.enable_grad():
        states = embedded.clone().requires_grad_()
        [gradient] = torch.autograd.grad(value(states).sum(), states)
    slope = gradient.norm()
    for share in _SLOPE_STEPS:
        step = share * embedded.norm()
        change = step * gradient / slope
        behind, ahead = value(torch.cat([embedded - change, embedded + change]))
        if abs((ahead - behind) / (2 * step) - slope) <= _SLOPE_TOLERANCE * slope:
            return True
    return False
