"""Two ways to the same self-attention.

Both take the queries, keys and values as [row, token, 3, head, unit], and a bias [row, token] for
the scores. Both give [row, head, token, unit].
"""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

Attend = Callable[[Tensor, Tensor | None], Tensor]


def fused(projected: Tensor, bias: Tensor | None) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in projected.unbind(2))
    mask = None if bias is None else bias[:, None, None, :].to(projected.dtype)
    return functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)


def written_out(projected: Tensor, bias: Tensor | None) -> Tensor:
    """For bfloat16 on a CPU, where the gradient of `fused` takes several times as long."""
    query, key, value = projected.permute(2, 0, 3, 1, 4).contiguous().unbind()
    # What all keys share shifts a query's scores alike, and would only use up their few digits.
    key = (key - key.detach().mean(dim=2, keepdim=True)) * key.shape[-1] ** -0.5
    scores = query @ key.mT
    if bias is not None:
        scores = scores + bias[:, None, None, :].to(scores.dtype)
    return scores.softmax(dim=-1) @ value
