"""Records a network's CPU kernel jobs once and runs them again in one call, like a CUDA graph.

Acting is dozens of tiny operations for each environment step, so Python would take most of its
time, and no single one is worth a second thread.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from . import tape
from .constant_scope import cache_while_constant
from .eligibility import iterate_weights

Function = Callable[..., Sequence[Tensor]]

_MAX_RECORDINGS = 16  # a task list alternates between its team sizes at every step


class _Recording:
    def __init__(self, function: Function, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.inputs = [None if x is None else x.new_empty(x.shape) for x in inputs]
        self.tape, self.outputs = tape.record_tape(partial(function, module), *self.inputs)
        self.program = self.tape.compile_program(self.outputs)
        # The jobs hold products of weights. Version counters miss writes through `.data`, which is
        # how collectors update a policy, so the bytes themselves are compared.
        self.addresses = [x.data_ptr() for x in iterate_weights(module)]
        self.strides = [x.stride() for x in iterate_weights(module)]
        self.weights = [x.detach().numpy() for x in iterate_weights(module)]
        self.snapshot = [bytearray(weight.tobytes()) for weight in self.weights]

    @cache_while_constant
    def is_current(self, module: nn.Module) -> bool:
        weights = list(iterate_weights(module))
        return (
            list(map(Tensor.data_ptr, weights)) == self.addresses
            and list(map(Tensor.stride, weights)) == self.strides
            and all(map(_has_bytes, self.weights, self.snapshot))
        )

    def run_program(self, inputs: tuple[Any, ...]) -> tuple[Tensor, ...]:
        outputs = [torch.empty_like(x) if _is_state(x) else x for x in self.outputs]
        states = [pair for pair in zip(self.outputs, outputs, strict=True) if _is_state(pair[0])]
        for target, source in zip(self.inputs, inputs, strict=True):
            if target is not None and _is_state(target):
                states.append((target, source.to(target).contiguous()))
            elif target is not None:
                target.copy_(source)
        self.program.run_jobs([(tape.get_address(a), tape.get_address(b)) for a, b in states])
        return tuple(x if _is_state(x) else x.clone() for x in outputs)


def _is_state(x: Tensor | None) -> bool:
    """Retention's states are large, and jobs take them whole, so they are relocated, not copied."""
    return x is not None and x.ndim == 4


def _has_bytes(weight: Any, expected: bytearray) -> bool:
    return expected == (weight.data if weight.flags.c_contiguous else weight.tobytes())


class ProgramCache:
    """Calls `function(module, *inputs)` without gradients: on a CPU, from a recording.

    Whatever depends on the inputs must be computed by `ops`, or be a view. Ordinary PyTorch may
    be used on the weights of `module`: a change to them makes a new recording.
    """

    def __init__(self) -> None:
        # Removed while in use, so that two threads never share a recording's memory.
        self._idle: dict[Any, _Recording] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return ProgramCache, ()  # a copy must not point into the original's memory

    @torch.no_grad()
    def __call__(self, function: Function, module: nn.Module, *inputs: Any) -> Sequence[Tensor]:
        if not inputs[0].is_cpu:
            return function(module, *inputs)
        shapes = tuple(None if x is None else x.shape for x in inputs)
        key = function, shapes, torch.is_inference_mode_enabled()
        recording = self._idle.pop(key, None)
        if recording is None or not recording.is_current(module):
            recording = _Recording(function, module, inputs)
        outputs = recording.run_program(inputs)
        self._idle[key] = recording
        for oldest_key in list(self._idle)[:-_MAX_RECORDINGS]:
            self._idle.pop(oldest_key, None)
        return outputs
