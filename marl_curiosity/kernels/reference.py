"""The definition of each operation in `ops`, in ordinary PyTorch.

Inputs are `[frames, tokens, features]`, and weights are `[inputs, outputs]`.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

Activation = Literal["gelu", "relu", "tanh"] | None
NORM_EPSILON = 1e-5


def apply_dense(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: Activation,
    gain: Tensor | None,
    shift: Tensor | None,
) -> tuple[Tensor]:
    """LayerNorm(activation(x @ weight + bias + residual)), without the parts that are `None`."""
    if weight is not None:
        x = functional.linear(x, weight.T, bias)
    if residual is not None:
        x = x + residual
    if activation is not None:
        x = getattr(functional, activation)(x)
    return (x if gain is None else torch.layer_norm(x, x.shape[-1:], gain, shift, NORM_EPSILON),)


def apply_attention(
    query: Tensor, key: Tensor, value: Tensor, n_heads: int, causal: bool
) -> tuple[Tensor]:
    """softmax(query key^T) value, unscaled. Causal queries are the last positions of the keys."""
    query, key, value = (x.unflatten(2, (n_heads, -1)).transpose(1, 2) for x in (query, key, value))
    scores = query @ key.mT
    if causal:
        n_queries, n_keys = scores.shape[2:]
        is_future = scores.new_ones(n_queries, n_keys, dtype=torch.bool).triu(
            1 + n_keys - n_queries
        )
        scores = scores.masked_fill(is_future, -torch.inf)
    return ((scores.softmax(-1) @ value).transpose(1, 2).flatten(2),)


def sample_categorical(logits: Tensor, uniform: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The action at the `uniform` quantile, or the mode: as a float, one-hot, and its log-prob.

    `uniform`, the action and the log-probability are `[frames, tokens, 1]`.
    """
    log_probs = logits.log_softmax(-1)
    if uniform is None:
        action = logits.argmax(-1, keepdim=True)
    else:
        cumulative = log_probs.exp().cumsum(-1)
        action = (cumulative > uniform * cumulative[..., -1:]).byte().argmax(-1, keepdim=True)
    one_hot = torch.zeros_like(log_probs).scatter_(-1, action, 1.0)
    return action.to(log_probs.dtype), one_hot, log_probs.gather(-1, action)


def score_categorical(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probability of `action`, `[frames, tokens]`, and the entropy."""
    log_probs = logits.log_softmax(-1)
    entropy = -(log_probs.exp() * log_probs).sum(-1)
    return log_probs.gather(-1, action.long().unsqueeze(-1)).squeeze(-1), entropy


def compute_gaussian_exponent(z: Tensor) -> tuple[Tensor]:
    """-|z|^2 / 2, `[frames, tokens]`."""
    return (z.square().sum(-1) / -2,)


def needs_reference_backward(grad_outputs: Sequence[Tensor]) -> bool:
    """Whether this backward pass has `create_graph=True` or batched gradients."""
    functorch = torch._C._functorch
    return torch.is_grad_enabled() or any(
        functorch.is_legacy_batchedtensor(x) or functorch.is_batchedtensor(x) for x in grad_outputs
    )


@torch.enable_grad()
def compute_reference_gradients(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Any], grad_outputs: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient for each of `inputs`, from a reference `function` in place of the kernels."""
    # Aliases give partial derivatives even if one input was computed from another.
    aliases = [x.view_as(x) if torch.is_tensor(x) and x.requires_grad else x for x in inputs]
    sources = [alias for alias, x in zip(aliases, inputs, strict=True) if alias is not x]
    pairs = zip(function(*aliases), grad_outputs, strict=True)
    outputs, weights = zip(*((x, grad) for x, grad in pairs if x.requires_grad), strict=True)
    grads = iter(
        torch.autograd.grad(outputs, sources, weights, create_graph=True, allow_unused=True)
    )
    return [None if alias is x else next(grads) for alias, x in zip(aliases, inputs, strict=True)]
