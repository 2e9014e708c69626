"""The operations of `ops` as kernel jobs on a tape, each with its backward pass.

The kernels trust the addresses that they are given, so every operand is checked here.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .compiled.attention import Attention
from .compiled.categorical import Sample, Score
from .compiled.dense import GELU, IDENTITY, RELU, TANH, Dense, DenseBackward
from .compiled.gaussian import GaussianExponent
from .compiled.ppo_gradient import PPO_INPUT_SIZE, PpoGradient
from .compiled.program import MAX_PARTS
from .compiled.retention import Gate, Retention
from .tape import Tape, Tensors, get_address

_ACTIVATIONS = {None: IDENTITY, "gelu": GELU, "relu": RELU, "tanh": TANH}


def _check_operand(x: Tensor, *shape: int) -> None:
    if x.shape != shape or x.dtype is not torch.float32 or not x.is_cpu:
        raise ValueError(
            f"Expected a float32 CPU tensor of shape {list(shape)}, "
            f"not {x.dtype} on {x.device} of shape {list(x.shape)}."
        )


def _to_contiguous(x: Tensor | None, *shape: int) -> Any:
    if x is None:
        return None
    _check_operand(x, *shape)
    return x.contiguous()


def _to_strided_rows(x: Tensor | None, frames: int, rows: int, width: int) -> tuple[Any, int]:
    """`x` as equally spaced rows, and their stride. One token of each frame needs no copy."""
    if x is not None and rows == 1 and (width == 1 or x.stride(-1) == 1):
        _check_operand(x, frames, rows, width)
        return x, x.stride(0)
    return _to_contiguous(x, frames, rows, width), width


def apply_dense(
    tape: Tape,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    activation: str | None,
    gain: Tensor | None,
    shift: Tensor | None,
) -> tuple[Tensor]:
    _, rows, n_in = x.shape
    n_out = n_in if weight is None else weight.shape[-1]
    x, x_stride = _to_strided_rows(x, tape.frames, rows, n_in)
    residual, residual_stride = _to_strided_rows(residual, tape.frames, rows, n_out)
    weight = _to_contiguous(weight, n_in, n_out)
    bias, gain, shift = (
        _to_contiguous(bias, n_out),
        _to_contiguous(gain, n_out),
        _to_contiguous(shift, n_out),
    )
    inputs, out = (x, residual, weight, bias, gain, shift), tape.allocate_tensor(rows, n_out)
    slope = standardised = inverse_std = None
    if tape.is_training(*inputs):
        if activation is not None:
            slope = tape.allocate_tensor(rows, n_out)
        if gain is not None:
            standardised, inverse_std = (
                tape.allocate_tensor(rows, n_out),
                tape.allocate_tensor(rows),
            )
        saved = None if weight is None else x, weight, gain, slope, standardised, inverse_std
        tape.add_backward(_add_dense_backward, inputs, [out], saved)
    job = Dense(
        rows, n_in, n_out, get_address(x), x_stride, get_address(out), n_out,
        get_address(weight), get_address(bias), get_address(residual), residual_stride,
        _ACTIVATIONS[activation], get_address(gain), get_address(shift),
        get_address(slope), get_address(standardised), get_address(inverse_std),
    )  # fmt: skip
    tape.add_job(job, *inputs)
    return (out,)


def _add_dense_backward(
    tape: Tape, saved: Any, grads: Any, needs_gradient: Sequence[bool]
) -> Tensors:
    (x, weight, gain, slope, standardised, inverse_std), (grad_out,) = saved, grads
    _, rows, n_out = grad_out.shape
    n_in = 0 if weight is None else len(weight)
    grad_sum = grad_out if gain is None and slope is None else tape.allocate_tensor(rows, n_out)
    grad_x = tape.allocate_tensor(rows, n_in) if n_in and needs_gradient[0] else None
    size = (n_in + 3) * n_out
    sums, workspace = (
        grad_out.new_empty(n_in + 3, n_out),
        grad_out.new_empty((MAX_PARTS + 1) * size),
    )
    job = DenseBackward(
        rows, n_in, n_out, get_address(x), x.stride(0) if n_in and rows == 1 else n_in,
        get_address(weight), get_address(workspace), get_address(gain),
        get_address(slope), get_address(standardised), get_address(inverse_std),
        get_address(grad_out), get_address(grad_sum), get_address(grad_x),
        get_address(sums), get_address(workspace) + size,
    )  # fmt: skip
    tape.add_job(job, grad_out, sums, workspace)
    return [grad_x if n_in else grad_sum, grad_sum, sums[:n_in], *sums[n_in:].unbind()]


def copy_tokens(tape: Tape, source: Tensor, target: Tensor) -> tuple[Tensor]:
    _, rows, width = source.shape
    source, source_stride = _to_strided_rows(source, tape.frames, rows, width)
    same, stride = _to_strided_rows(target, tape.frames, rows, width)
    if same is not target:
        raise ValueError("target must be contiguous, or one token of each frame.")
    job = Dense(rows, width, width, get_address(source), source_stride, get_address(target), stride)
    tape.add_job(job, source, target)
    return (target,)


def apply_attention(
    tape: Tape, query: Tensor, key: Tensor, value: Tensor, n_heads: int, causal: bool
) -> tuple[Tensor]:
    _, n_queries, width = query.shape
    n_keys = key.shape[1]
    if width % n_heads or n_keys < (n_queries if causal else 1):
        raise ValueError(f"{n_heads} heads cannot attend from {query.shape} to {key.shape}.")
    query = _to_contiguous(query, tape.frames, n_queries, width)
    _check_operand(key, tape.frames, n_keys, width)
    _check_operand(value, tape.frames, n_keys, width)
    stride = key.stride(0)
    if not key.stride() == value.stride() == (stride, width, 1):
        key, value, stride = key.contiguous(), value.contiguous(), n_keys * width
    sizes = n_queries, n_keys, n_heads, width, causal, stride
    operands = query, key, value, tape.allocate_tensor(n_heads, n_queries, n_keys)
    out = tape.allocate_tensor(n_queries, width)
    if tape.is_training(query, key, value):
        backward = functools.partial(_add_attention_backward, sizes, key is value)
        tape.add_backward(backward, operands[:3], [out], operands)
    tape.add_job(Attention(*sizes, *map(get_address, (*operands, out))), *operands)
    return (out,)


def _add_attention_backward(
    sizes: Any,
    has_one_source: bool,
    tape: Tape,
    saved: Any,
    grads: Any,
    _needs_gradient: Sequence[bool],
) -> Tensors:
    query, key, _, weights = saved
    grad_scores, grad_query, grad_key = (
        tape.allocate_tensor(*x.shape[1:]) for x in (weights, query, key)
    )
    grad_value = grad_key if has_one_source else tape.allocate_tensor(*key.shape[1:])
    operands = *saved, *grads, grad_scores, grad_query, grad_key, grad_value
    tape.add_job(Attention(*sizes, *map(get_address, operands)), *grads)
    return [grad_query, grad_key, None if has_one_source else grad_value]


def sample_categorical(tape: Tape, logits: Tensor, uniform: Tensor | None) -> tuple[Tensor, ...]:
    _, rows, n_actions = logits.shape
    logits = _to_contiguous(logits, tape.frames, rows, n_actions)
    uniform, stride = _to_strided_rows(uniform, tape.frames, rows, 1)
    outputs = (
        tape.allocate_tensor(rows, 1),
        tape.allocate_tensor(rows, n_actions),
        tape.allocate_tensor(rows, 1),
    )
    job = Sample(
        rows,
        n_actions,
        get_address(logits),
        get_address(uniform),
        stride,
        *map(get_address, outputs),
    )
    tape.add_job(job, logits, uniform)
    return outputs


def score_categorical(tape: Tape, logits: Tensor, action: Tensor) -> tuple[Tensor, ...]:
    _, rows, n_actions = logits.shape
    logits = _to_contiguous(logits, tape.frames, rows, n_actions)
    action = _to_contiguous(action.float(), tape.frames, rows)
    lowest, highest = action.aminmax()
    if not 0 <= lowest.item() <= highest.item() < n_actions:
        raise ValueError(f"action must be between 0 and {n_actions - 1}.")
    outputs = tape.allocate_tensor(rows), tape.allocate_tensor(rows)
    operands = logits, action, tape.allocate_tensor(rows, n_actions), *outputs
    if tape.is_training(logits):
        tape.add_backward(_add_score_backward, [logits], outputs, operands)
    tape.add_job(Score(rows, n_actions, *map(get_address, operands)), logits, action)
    return outputs


def _add_score_backward(
    tape: Tape, saved: Any, grads: Any, _needs_gradient: Sequence[bool]
) -> Tensors:
    _, rows, n_actions = saved[0].shape
    grad_logits = tape.allocate_tensor(rows, n_actions)
    tape.add_job(Score(rows, n_actions, *map(get_address, (*saved, *grads, grad_logits))), *grads)
    return [grad_logits]


def compute_gaussian_exponent(tape: Tape, z: Tensor) -> tuple[Tensor]:
    _, rows, size = z.shape
    z, out = _to_contiguous(z, tape.frames, rows, size), tape.allocate_tensor(rows)
    if tape.is_training(z):
        tape.add_backward(_add_gaussian_backward, [z], [out], [z])
    tape.add_job(GaussianExponent(rows, size, get_address(z), get_address(out)), z)
    return (out,)


def _add_gaussian_backward(
    tape: Tape, saved: Any, grads: Any, _needs_gradient: Sequence[bool]
) -> Tensors:
    grad_z = tape.allocate_tensor(*(shape := saved[0].shape[1:]))
    tape.add_job(GaussianExponent(*shape, *map(get_address, (*saved, *grads, grad_z))), *grads)
    return [grad_z]


def predict_ppo_gradient(
    ppo_gradient_inputs: Tensor, tape: Tape, outputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    log_prob, *entropy, value = outputs
    ppo_gradient_inputs = _to_contiguous(ppo_gradient_inputs, *log_prob.shape, PPO_INPUT_SIZE)
    _check_operand(value, *log_prob.shape, 1)
    grads = [tape.allocate_tensor(*x.shape[1:]) for x in (log_prob, log_prob, value)]
    tape.add_job(
        PpoGradient(
            log_prob.shape[1], *map(get_address, (ppo_gradient_inputs, log_prob, value, *grads))
        ),
        ppo_gradient_inputs,
    )
    return grads if entropy else grads[::2]


def apply_retention(
    tape: Tape,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    state: Tensor,
    causal: bool,
    *,
    in_place: bool = False,
    reverse: bool = False,
) -> tuple[Tensor, Tensor]:
    """The output and the final state, which `in_place` writes into `state`. States get no grad."""
    (_, rows, width), (_, n_steps, n_heads) = query.shape, decay.shape
    if rows % n_steps or width % n_heads:
        raise ValueError(f"decay of {decay.shape} does not divide a query of {query.shape}.")
    state_shape = n_heads, width // n_heads, width // n_heads
    tokens = [_to_contiguous(x, tape.frames, rows, width) for x in (query, key, value)]
    decay = _to_contiguous(decay, tape.frames, n_steps, n_heads)
    state = _to_contiguous(state, tape.frames, *state_shape)
    final_state = state if in_place else tape.allocate_tensor(*state_shape)
    out, operands = tape.allocate_tensor(rows, width), (*tokens, decay, state)
    if tape.is_training(*tokens):
        backward = functools.partial(_add_retention_backward, causal)
        tape.add_backward(backward, tokens, [out], operands)
    sizes = rows, n_steps, *state_shape[:2], causal, reverse
    tape.add_job(Retention(*sizes, *map(get_address, (*operands, final_state, out))), *operands)
    return out, final_state


@torch.no_grad()
def _add_retention_backward(
    causal: bool, tape: Tape, saved: Any, grads: Any, _needs_gradient: Sequence[bool]
) -> Tensors:
    """With out_i = sum_j D_ij (q_i . k_j) v_j, each gradient is that sum with permuted operands."""
    (query, key, value, decay, state), (grad,) = saved, grads
    # In reverse, a step's decay applies after it. The first factor, 0, discards `state`.
    reverse_decay = functional.pad(decay[:, 1:].flip(1), (0, 0, 1, 0))
    return [
        apply_retention(tape, grad, value, key, decay, state.mT, causal)[0],
        apply_retention(tape, value, grad, query, reverse_decay, state, causal, reverse=True)[0],
        apply_retention(tape, key, query, grad, reverse_decay, state, causal, reverse=True)[0],
    ]


def apply_gate(tape: Tape, x: Tensor, gate: Tensor, n_heads: int) -> tuple[Tensor]:
    _, rows, width = x.shape
    if width % n_heads:
        raise ValueError(f"n_heads={n_heads} does not divide the width of {x.shape}.")
    inputs = [_to_contiguous(t, tape.frames, rows, width) for t in (x, gate)]
    out = tape.allocate_tensor(rows, width)
    job = Gate(rows, n_heads, width // n_heads, *map(get_address, (*inputs, out)))
    if tape.is_training(*inputs):
        tape.add_backward(functools.partial(_add_gate_backward, job), inputs, [out], inputs)
    tape.add_job(job, *inputs)
    return (out,)


def _add_gate_backward(
    job: Gate, tape: Tape, saved: Any, grads: Any, _needs_gradient: Sequence[bool]
) -> Tensors:
    input_grads = [tape.allocate_tensor(*x.shape[1:]) for x in saved]
    tape.add_job(Gate(*job[:3], *map(get_address, (*saved, *grads, *input_grads))), *grads)
    return input_grads
