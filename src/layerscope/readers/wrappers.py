"""Finding the transformers model inside the wrappers of torch and peft."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from layerscope.errors import LayerscopeError, first_line
from layerscope.readers.anatomy import frozen_copy, has_segments, same_logits


def unwrap(given: Any) -> tuple[Any, tuple[Any, ...]]:
    """The transformers model, and the wrappers around it from the outside in.

    peft's adapters lie inside the transformers model, so they stay at work.
    """
    if isinstance(given, transformers.PreTrainedModel):
        return given, ()
    if isinstance(given, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        inner = given.module
    elif is_peft_model(given):
        if given.active_peft_config.is_prompt_learning:
            raise LayerscopeError(
                "This peft model is not supported: its adapter adds virtual tokens, which are "
                "neither the question's nor the passage's. Adapters such as LoRA work."
            )
        inner = given.get_base_model()
    elif hasattr(given, "_orig_mod"):
        # This is where torch.compile keeps the model.
        inner = given._orig_mod
    else:
        raise LayerscopeError(
            f"Give a name, a folder or a transformers model. This is a {type(given).__name__}."
        )
    model, wrappers = unwrap(inner)
    return model, (given, *wrappers)


def is_peft_model(model: Any) -> bool:
    # Wrappers pass on the attributes of what they wrap, so the class is asked.
    return hasattr(type(model), "get_base_model")


def refuse_hooks(wrappers: Iterable[nn.Module]) -> None:
    """The wrappers are never run, so a hook on one would be ignored."""
    for wrapper in wrappers:
        if wrapper._forward_hooks or wrapper._forward_pre_hooks:
            raise LayerscopeError(
                f"This {type(wrapper).__name__} has hooks of its own, which layerscope would not "
                "run. Put them on the transformers model inside it."
            )


def passes_segment_ids(wrapper: Any, inner: Any, tokenizer: Any) -> bool:
    """Whether a peft model hands segment ids on. Its class for question answering drops them.

    A wrapper that changes the inner model's logits in any other way is refused.
    """
    segments = has_segments(inner) is not False
    try:
        wrapped = sample_logits(wrapper, tokenizer, segments)
        if same_logits(sample_logits(inner, tokenizer, segments), wrapped):
            return True
        if same_logits(sample_logits(inner, tokenizer, False), wrapped):
            return False
        cause = "its wrapper changes the logits of the model inside it"
    # The wrapper's own code can fail in any way.
    except Exception as error:
        cause = f"running it on a question and a passage alone fails ({first_line(error)})"
    raise LayerscopeError(f"This peft model is not supported: {cause}.")


def sample_logits(model: Any, tokenizer: Any, segments: bool) -> Tensor:
    """The start and end logits on one short passage. A copy runs, so the model is left alone."""
    inputs = tokenizer(
        "Who came?", "Ada came.", return_token_type_ids=segments, return_tensors="pt"
    )
    passage = [token for token, text in enumerate(inputs.sequence_ids()) if text == 1]
    with torch.no_grad():
        output = frozen_copy(model, torch.device("cpu"))(**inputs, return_dict=True)
    return torch.stack([output.start_logits[0, passage], output.end_logits[0, passage]])


def adapter_state(model: Any) -> list[tuple[list[str], list[str], str]]:
    """Returns the active adapters, the merged ones and their scales, for each of peft's layers."""
    return [
        (
            [] if layer.disable_adapters else list(layer.active_adapters),
            list(getattr(layer, "merged_adapters", ())),
            str(getattr(layer, "scaling", None)),
        )
        for layer in model.modules()
        # On peft's layers this is a property, and on a whole model it is a method.
        if isinstance(getattr(layer, "disable_adapters", None), bool)
    ]
