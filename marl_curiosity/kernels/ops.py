"""The operations that fused functions are made of. `reference` defines each of them.

Float32 tensors take the kernels of `bindings` on a CPU.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ..utils.context_variables import set_variable
from . import bindings, reference, tape
from .reference import Activation

# A subclass may override any operation.
TENSOR_TYPES = Tensor, nn.Parameter

_is_plain = ContextVar("is_plain", default=False)


def plain_pytorch() -> contextlib.AbstractContextManager[None]:
    """Inside, every module runs its own `forward`, and none of our kernels is used."""
    return set_variable(_is_plain, True)


def is_supported_tensor(x: Tensor) -> bool:
    """Whether kernels exist for `x`, and are not turned off."""
    return (
        not torch.compiler.is_compiling()
        and type(x) in TENSOR_TYPES
        and x.dtype is torch.float32
        and x.is_cpu
        and not _is_plain.get()
        and torch._C._functorch.maybe_current_level() is None  # BenchMARL's losses use `vmap`
        and (torch.jit.is_tracing() or x.numel() > 0)
    )


def find_unsupported_mode(x: Tensor) -> str | None:
    """The PyTorch mode, if any, that has to see or change each operation on `x`."""
    if torch.jit.is_tracing():
        return "torch.jit.trace is running"
    if torch.is_autocast_enabled("cpu"):
        return "autocast is on"
    if torch._C._len_torch_dispatch_stack() or forward_ad._current_level >= 0:
        return "a dispatch mode or forward-mode differentiation is on"
    return None


def select_implementation(x: Tensor, *others: Any) -> Any:
    """`bindings` or `reference`, for an operation on these operands."""
    if not is_supported_tensor(x) or find_unsupported_mode(x) or x.ndim != 3:
        return reference
    if any(
        torch.is_tensor(t) and t.is_floating_point() and not is_supported_tensor(t) for t in others
    ):
        return reference
    return bindings


def _run_operation(name: str, *operands: Any) -> Sequence[Tensor]:
    is_recording = not torch.compiler.is_compiling() and tape.is_recording()
    implementation = bindings if is_recording else select_implementation(*operands)
    if implementation is bindings:
        return tape.emit_operation(getattr(bindings, name), getattr(reference, name), *operands)
    return getattr(implementation, name)(*operands)


def subtract_log_prob(ppo_gradient_inputs: Tensor | None, term: Tensor) -> Tensor | None:
    """`ppo_gradient_inputs` for log-probabilities to which the caller will add `term`."""
    if ppo_gradient_inputs is None:
        return None
    shifted = ppo_gradient_inputs.clone()
    shifted[..., 0] -= term.detach()
    return shifted


def run_fused(
    function: Callable[..., Sequence[Tensor]],
    *inputs: Any,
    ppo_gradient_inputs: Tensor | None = None,
) -> Sequence[Tensor]:
    """`function(*inputs)`. On a CPU, all of its kernels run in one pass when it returns.

    Inside, the result of an operation is still uninitialised, and may only go to another operation
    here or be returned. So `function` must call no module. If the outputs are log-probabilities,
    any entropies, and values, `ppo_gradient_inputs` may predict PPO's gradient for them.
    """
    if select_implementation(inputs[0]) is not bindings:
        return function(*inputs)
    recorded, outputs = tape.record_tape(function, *inputs)
    if ppo_gradient_inputs is None:
        return recorded.run_jobs(outputs)
    predict = functools.partial(bindings.predict_ppo_gradient, ppo_gradient_inputs)
    return recorded.run_jobs(outputs, predict)


def apply_dense(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    activation: Activation = None,
    norm: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """LayerNorm(activation(x @ weight + bias + residual)), where `norm` is the gain and shift."""
    gain, shift = norm or (None, None)
    return _run_operation("apply_dense", x, weight, bias, residual, activation, gain, shift)[0]


def apply_attention(
    query: Tensor, key: Tensor, value: Tensor, n_heads: int, causal: bool
) -> Tensor:
    return _run_operation("apply_attention", query, key, value, n_heads, causal)[0]


def sample_categorical(logits: Tensor, uniform: Tensor | None) -> Sequence[Tensor]:
    return _run_operation("sample_categorical", logits, uniform)


def score_categorical(logits: Tensor, action: Tensor) -> Sequence[Tensor]:
    return _run_operation("score_categorical", logits, action)


def compute_gaussian_exponent(z: Tensor) -> Tensor:
    return _run_operation("compute_gaussian_exponent", z)[0]


def copy_tokens(target: Tensor, source: Tensor) -> None:
    """`target[...] = source` with no gradient, in a form that a tape can record."""
    if tape.is_recording():
        tape.emit_operation(bindings.copy_tokens, None, source, target)
    else:
        target.copy_(source.detach())
