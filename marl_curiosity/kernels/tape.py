"""Collects CPU kernel jobs, and runs them together as one node of PyTorch's autograd graph.

A few frames at a time then pass through the whole network while they are in the cache, and
Python is not interrupted by work that evicts it.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..utils.context_variables import set_variable
from .compiled.dense import Dense
from .compiled.program import Job, Program
from .reference import compute_reference_gradients, needs_reference_backward

Tensors = Sequence[Tensor | None]
Function = Callable[..., Sequence[Tensor]]
# (tape, saved tensors, gradients of the outputs, which inputs need one) -> those of the inputs
Backward = Callable[["Tape", Any, Any, Sequence[bool]], Tensors]
# (tape, outputs) -> the gradients expected for them, from jobs that it adds
GradientPredictor = Callable[["Tape", Sequence[Tensor]], Sequence[Tensor]]


def get_address(x: Tensor | None) -> int:
    return 0 if x is None else x.data_ptr() >> 2


class _BackwardStep(NamedTuple):
    backward: Backward
    inputs: list[int | None]  # the ids of those that need a gradient
    outputs: list[int]
    saved: slice


class _Reference(NamedTuple):
    """Stands for the tensor with this `id`, without keeping it alive."""

    tensor_id: int


class _Call(NamedTuple):
    """An operation, as its definition in `reference`."""

    function: Function
    operands: list[Any]
    outputs: list[int]


class Tape:
    """Jobs that have not run yet. Until they do, the tensors that they fill are uninitialised."""

    def __init__(self, frames: int) -> None:
        self.frames = frames
        self.jobs: list[Job] = []
        self.calls: list[tuple[Function, Sequence[Any], Sequence[Tensor]]] = []
        self.steps: list[_BackwardStep] = []
        self.saved: list[Tensor | None] = []
        self.sources: dict[int, Tensor] = {}  # outside tensors that need a gradient
        self._differentiable: set[int] = set()
        self._allocated: list[Tensor] = []
        self._operands: list[Tensors] = []  # kept alive, since jobs hold only their addresses

    def allocate_tensor(self, *shape: int) -> Tensor:
        """A new tensor of `shape` for each frame."""
        self._allocated.append(torch.empty(self.frames, *shape, dtype=torch.float32, device="cpu"))
        return self._allocated[-1]

    def add_job(self, job: Job, *operands: Tensor | None) -> None:
        self.jobs.append(job)
        self._operands.append(operands)

    def _needs_gradient(self, x: Tensor | None) -> bool:
        return x is not None and (x.requires_grad or id(x) in self._differentiable)

    def is_training(self, *inputs: Tensor | None) -> bool:
        return torch.is_grad_enabled() and any(map(self._needs_gradient, inputs))

    def add_backward(
        self, backward: Backward, inputs: Tensors, outputs: Tensors, saved: Tensors
    ) -> None:
        ids: list[int | None] = []
        for x in inputs:
            key = id(x)
            if is_source := x is not None and x.requires_grad:
                self.sources[key] = x
            ids.append(key if is_source or key in self._differentiable else None)
        span = slice(len(self.saved), len(self.saved) + len(saved))
        self.steps.append(_BackwardStep(backward, ids, [id(x) for x in outputs], span))
        self._differentiable.update(map(id, outputs))
        self.saved += saved

    def add_sum(self, a: Tensor, b: Tensor) -> Tensor:
        _, rows, width = a.shape
        out = self.allocate_tensor(rows, width)
        job = Dense(rows, width, width, get_address(a), width, get_address(out), width)
        self.add_job(job._replace(residual=get_address(b), residual_stride=width), a, b)
        return out

    def compile_program(self, results: Iterable[Tensor | None]) -> Program:
        """All that the tape allocated, except `results`, is scratch space."""
        needed = set(map(get_address, results))
        scratch = [(get_address(x), x.stride(0)) for x in self._allocated]
        return Program(self.jobs, self.frames, [x for x in scratch if x[0] not in needed])

    def run_backward(
        self,
        steps: list[_BackwardStep],
        saved: Tensors,
        grads: dict[int, Tensor],
        keep: Tensors = (),
    ) -> dict[int, Tensor]:
        """Add the backward pass of `steps` from the outputs' `grads`, and run the whole tape."""
        grads, shared_weights = dict(grads), []
        for step in reversed(steps):
            incoming = [grads.pop(key, None) for key in step.outputs]
            if incoming[0] is None:
                continue
            needs_gradient = [key is not None for key in step.inputs]
            outgoing = step.backward(self, saved[step.saved], incoming, needs_gradient)
            for key, grad in zip(step.inputs, outgoing, strict=True):
                if key is None or grad is None:
                    continue
                if key not in grads:
                    grads[key] = grad
                elif grad.ndim == 3:
                    grads[key] = self.add_sum(grads[key], grad)
                else:
                    shared_weights.append((key, grad))  # complete only after the last frame
        self.compile_program([*grads.values(), *keep]).run_jobs()
        for key, grad in shared_weights:
            grads[key] = grads[key] + grad
        return grads

    def run_jobs(
        self, outputs: Sequence[Tensor], predict: GradientPredictor | None = None
    ) -> Sequence[Tensor]:
        """Fill `outputs`, and return them linked to the autograd graph.

        If `predict` gives their gradients, the backward pass runs right behind the forward pass
        and no activation has to leave the cache. A wrong prediction costs time, and nothing else.
        """
        if self.steps:
            return _TapeFunction.apply(self, outputs, predict, *self.sources.values())
        self.compile_program(outputs).run_jobs()
        return tuple(outputs)

    def describe_calls(self) -> list[_Call]:
        """`calls`, with references in place of the sources and of the tensors that they compute."""
        ids = {*self.sources, *map(id, self._allocated)}
        return [
            _Call(
                function,
                [_Reference(id(x)) if id(x) in ids else x for x in operands],
                [*map(id, outputs)],
            )
            for function, operands, outputs in self.calls
        ]


def _run_reference(ctx: Any, *sources: Tensor) -> list[Tensor]:
    tensors = dict(zip(ctx.sources, sources, strict=True))
    for call in ctx.calls if ctx.prediction is None else ctx.prediction[-1].describe_calls():
        operands = (tensors[x.tensor_id] if type(x) is _Reference else x for x in call.operands)
        tensors.update(zip(call.outputs, call.function(*operands), strict=True))
    return [tensors[key] for key in ctx.outputs]


def _is_close(actual: Tensor, expected: Tensor) -> bool:
    return bool(((actual - expected).abs() <= 1e-5 * expected.abs() + 1e-12).all())


class _TapeFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        tape: Tape,
        outputs: Sequence[Tensor],
        predict: GradientPredictor | None,
        *sources: Tensor,
    ) -> tuple[Tensor, ...]:
        ctx.steps, ctx.sources, ctx.outputs = tape.steps, list(tape.sources), [*map(id, outputs)]
        if predict is None:
            ctx.calls, ctx.prediction = tape.describe_calls(), None
            tape.compile_program([*outputs, *tape.saved]).run_jobs()
            ctx.save_for_backward(*sources, *tape.saved)
            return tuple(outputs)
        forward_jobs, expected = list(tape.jobs), predict(tape, outputs)
        grads = dict(zip(ctx.outputs, expected, strict=True))
        grads = tape.run_backward(tape.steps, tape.saved, grads, [*outputs, *expected])
        ctx.prediction = expected, grads, forward_jobs, tape
        ctx.save_for_backward(*sources)  # which also detects a change before the backward pass
        return tuple(x.clone() for x in outputs)  # the tape, which `ctx` keeps, holds the originals

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        tape, tensors = Tape(len(grad_outputs[0])), ctx.saved_tensors
        sources, saved = tensors[: len(ctx.sources)], tensors[len(ctx.sources) :]
        if needs_reference_backward(grad_outputs):
            function = partial(_run_reference, ctx)
            return None, None, None, *compute_reference_gradients(function, sources, grad_outputs)
        if ctx.prediction is not None:
            expected, grads, forward_jobs, recorded = ctx.prediction
            if grads and all(map(_is_close, grad_outputs, expected)):
                # Removed, since autograd may add to them in place.
                return None, None, None, *(grads.pop(key, None) for key in ctx.sources)
            tape.jobs, saved = list(forward_jobs), recorded.saved
        grads = {key: x.contiguous() for key, x in zip(ctx.outputs, grad_outputs, strict=True)}
        return None, None, None, *map(tape.run_backward(ctx.steps, saved, grads).get, ctx.sources)


_current_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


def is_recording() -> bool:
    return _current_tape.get() is not None


def record_tape(function: Function, *inputs: Any) -> tuple[Tape, Sequence[Tensor]]:
    """Call `function(*inputs)`, and collect its jobs. The first input gives the frame count."""
    tape = Tape(len(inputs[0]))
    with set_variable(_current_tape, tape):
        return tape, function(*inputs)


def emit_operation(binding: Function, definition: Any, *operands: Any) -> Sequence[Tensor]:
    """Put `binding(tape, *operands)` on the tape being recorded, or else run it now."""
    current = _current_tape.get()
    tape = current or Tape(len(operands[0]))
    outputs = binding(tape, *operands)
    tape.calls.append((definition, operands, outputs))
    return outputs if current else tape.run_jobs(outputs)
