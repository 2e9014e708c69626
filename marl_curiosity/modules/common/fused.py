"""The fused functions of `layers` and `distributions`. They read weights, and call no module.

A policy's last layer adds an *offset* to its output: that of the action mask, or Gaussian noise.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...kernels import ops
from ...kernels.reference import Activation


def apply_linear(
    linear: Any,
    x: Tensor,
    residual: Tensor | None = None,
    activation: Activation = None,
    norm: Any = None,
) -> Tensor:
    """A `Linear`, with the residual, activation and `LayerNorm` that follow it."""
    affine = None if norm is None else (norm.weight, norm.bias)
    return ops.apply_dense(
        x, linear.weight, linear.bias, residual=residual, activation=activation, norm=affine
    )


def apply_mlp(
    mlp: Any, x: Tensor, context: Tensor | None = None, offset: Tensor | None = None
) -> Tensor:
    *hidden_layers, output_layer = mlp.layers
    for layer in hidden_layers:
        x, context = apply_linear(layer, x, context, mlp.activation), None
    return apply_linear(output_layer, x, offset)


def run_mlp(mlp: Any, x: Tensor, context: Tensor | None = None) -> Tensor:
    """`MLP.forward`, for any `[*batch, features]`."""
    batch_shape = x.shape[:-1]
    rows = [
        None if t is None else t.expand(*batch_shape, -1).reshape(-1, 1, t.shape[-1])
        for t in (x, context)
    ]
    (out,) = ops.run_fused(lambda *inputs: [apply_mlp(mlp, *inputs)], *rows)
    return out.view(*batch_shape, -1)


def _score_gaussian_actions(
    distribution: Any,
    predict: Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]],
    observation: Tensor,
    action: Tensor,
    ppo_gradient_inputs: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """log p = -|z|^2 / 2 + log p(mean), where z = (action - mean) / std."""
    inverse_std = distribution.compute_std().reciprocal()
    weight, scaled_action = torch.diag(-inverse_std), action * inverse_std
    log_peak = distribution.compute_log_density(torch.zeros_like(inverse_std))

    def compute_scores(observation: Tensor) -> Sequence[Tensor]:
        mean, value = predict(observation, None)
        z = ops.apply_dense(mean, weight, residual=scaled_action)
        return ops.compute_gaussian_exponent(z), value

    inputs = ops.subtract_log_prob(ppo_gradient_inputs, log_peak)
    exponent, value = ops.run_fused(compute_scores, observation, ppo_gradient_inputs=inputs)
    entropy = distribution.size / 2 - log_peak
    return exponent + log_peak, entropy.expand(exponent.shape), value.squeeze(-1)


def score_actions(
    distribution: Any,
    predict: Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor]],
    observation: Tensor,
    action: Tensor,
    action_mask: Tensor | None,
    ppo_gradient_inputs: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Log-probability, entropy and value. `predict(observation, offset)` runs both networks."""
    offset = distribution.compute_mask_offset(action_mask, observation)
    if not distribution.is_discrete:
        arguments = observation, action, ppo_gradient_inputs
        return _score_gaussian_actions(distribution, predict, *arguments)
    if distribution.action_shape:
        output, value = ops.run_fused(predict, observation, None)
        return *distribution.score_actions(output, action, action_mask), value.squeeze(-1)  # type: ignore[return-value]

    def compute_scores(observation: Tensor) -> Sequence[Tensor]:
        logits, value = predict(observation, offset)
        return *ops.score_categorical(logits, action), value

    log_prob, entropy, value = ops.run_fused(
        compute_scores, observation, ppo_gradient_inputs=ppo_gradient_inputs
    )
    return log_prob, entropy, value.squeeze(-1)


def _sample_components(counts: Sequence[int], logits: Tensor, uniform: Tensor | None) -> list[Any]:
    """`ops.sample_categorical` for each component, with the results of `MultiCategorical`.

    A tape has no operation that slices or concatenates, so products with 0/1 matrices do that.
    """
    results: list[Any] = [None] * 3
    logit_selectors = torch.eye(sum(counts)).split(list(counts))
    for selector, index in zip(logit_selectors, torch.eye(len(counts)).split(1), strict=True):
        own_logits = ops.apply_dense(logits, selector.T.contiguous())
        own_uniform = None if uniform is None else ops.apply_dense(uniform, index.T.contiguous())
        samples = ops.sample_categorical(own_logits, own_uniform)
        terms = zip(samples, (index, selector, torch.ones(1, 1)), results, strict=True)
        results = [ops.apply_dense(x, weight, residual=total) for x, weight, total in terms]
    return results


def select_action(distribution: Any, output: Tensor, uniform: Tensor | None) -> Sequence[Tensor]:
    """The action, its encoding for later agents and, if it is discrete, its log-probability."""
    if not distribution.is_discrete:
        return output, output, output[..., :1]
    if distribution.action_shape:
        return _sample_components(distribution.counts, output, uniform)
    return ops.sample_categorical(output, uniform)


def decode_actions(
    distribution: Any,
    decode: Callable[..., Tensor],
    encoded: Tensor,
    offset: Tensor | None,
    uniform: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Each agent's action in turn, and its log-probability if it is discrete.

    `decode(agent, previous_action, encoded, offset)` runs the decoder on one agent's token.
    """
    frames, n_agents, _ = encoded.shape
    previous_action = encoded.new_zeros(frames, 1, distribution.size)
    action_size = distribution.n_components if distribution.is_discrete else distribution.size
    actions, log_probs = (encoded.new_empty(frames, n_agents, size) for size in (action_size, 1))
    for agent in range(n_agents):
        index = slice(None), slice(agent, agent + 1)
        own_offset, own_uniform = (None if x is None else x[index] for x in (offset, uniform))
        output = decode(agent, previous_action, encoded[index], own_offset)
        action, previous_action, log_prob = select_action(distribution, output, own_uniform)
        ops.copy_tokens(actions[index], action)
        ops.copy_tokens(log_probs[index], log_prob)
    return actions, log_probs


def sample_actions(
    policy: Any,
    decide: Callable[..., Sequence[Tensor]],
    observation: Tensor,
    noise: Tensor | None,
    action_mask: Tensor | None,
    *inputs: Tensor,
) -> tuple[Tensor, ...]:
    """The action, its log-probability, and any further outputs of `decide`, from a recording.

    `decide(policy, observation, offset, uniform, *inputs)` gives the first and last of
    `select_action`.
    """
    distribution, run_program = policy.actions, policy._program_cache
    offset = distribution.compute_mask_offset(action_mask, observation)
    if distribution.is_discrete:
        action, log_prob, *others = run_program(decide, policy, observation, offset, noise, *inputs)
        action = action if distribution.action_shape else action.squeeze(-1)
        return action.long(), log_prob.squeeze(-1), *others
    action, _, *others = run_program(decide, policy, observation, noise, None, *inputs)
    return action, distribution.compute_log_density(noise), *others
