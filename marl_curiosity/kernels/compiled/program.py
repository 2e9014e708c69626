"""Run a list of jobs over a batch of frames, on Numba's threads."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, get_args

import numba
import numpy as np
import torch
from numba.np.unsafe.ndarray import to_fixed_tuple

from ...utils.numba_cache import compile_cached
from . import attention, categorical, dense, gaussian, ppo_gradient, retention
from .attention import Attention
from .categorical import Sample, Score
from .dense import Dense, DenseBackward
from .gaussian import GaussianExponent
from .ppo_gradient import PpoGradient
from .retention import Gate, Retention
from .simd import compile_inline, compile_kernel

Job = (
    Dense
    | DenseBackward
    | Attention
    | Sample
    | Score
    | PpoGradient
    | Retention
    | Gate
    | GaussianExponent
)

# The partitions depend only on the batch size, not on the thread count, so that the summation
# order, and hence the result, is independent of the machine's load.
MAX_PARTS = 8
_ROWS_PER_PARTITION = 64
_ROWS_IN_CACHE = 256
_ROWS_PER_PRODUCT = 16  # fewer do not amortise loading the weights

_JOB_TYPES: tuple[Any, ...] = get_args(Job)
(
    _DENSE,
    _DENSE_BACKWARD,
    _ATTENTION,
    _SAMPLE,
    _SCORE,
    _PPO_GRADIENT,
    _RETENTION,
    _GATE,
    _GAUSSIAN,
) = range(len(_JOB_TYPES))
_COLUMN_COUNT = 1 + max(len(job_type._fields) for job_type in _JOB_TYPES)
_LAYOUT = {
    job_type: (i, (0,) * (_COLUMN_COUNT - 1 - len(job_type._fields)))
    for i, job_type in enumerate(_JOB_TYPES)
}


def _create_decoder(job_type: Any) -> Any:
    size = len(job_type._fields)
    return compile_inline(lambda row: job_type(*to_fixed_tuple(row[1:], size)))


(
    _decode_dense,
    _decode_dense_backward,
    _decode_attention,
    _decode_sample,
    _decode_score,
    _decode_ppo_gradient,
    _decode_retention,
    _decode_gate,
    _decode_gaussian,
) = map(_create_decoder, _JOB_TYPES)


@compile_kernel
def _run_job(row: np.ndarray, start: int, stop: int, partition: int, is_first_chunk: bool) -> None:
    if row[0] == _DENSE:
        dense.run_forward(_decode_dense(row), start, stop)
    elif row[0] == _DENSE_BACKWARD:
        dense.run_backward(_decode_dense_backward(row), start, stop, partition, is_first_chunk)
    elif row[0] == _ATTENTION:
        attention.run_attention(_decode_attention(row), start, stop)
    elif row[0] == _SAMPLE:
        categorical.sample_actions(_decode_sample(row), start, stop)
    elif row[0] == _SCORE:
        categorical.score_actions(_decode_score(row), start, stop)
    elif row[0] == _RETENTION:
        retention.scan_tokens(_decode_retention(row), start, stop)
    elif row[0] == _GATE:
        retention.apply_gate(_decode_gate(row), start, stop)
    elif row[0] == _GAUSSIAN:
        gaussian.compute_exponent(_decode_gaussian(row), start, stop)
    else:
        ppo_gradient.predict_gradient(_decode_ppo_gradient(row), start, stop)


@compile_kernel
def _run_partitions(
    table: np.ndarray,
    strides: np.ndarray,
    split: tuple[int, int, int],
    first_partition: int,
    end_partition: int,
) -> None:
    """Run one thread's partitions. All chunks reuse its first chunk of each scratch tensor."""
    frames, partition_count, chunk_size = split
    row, base_frame = np.empty(_COLUMN_COUNT, np.int64), frames * first_partition // partition_count
    for partition in range(first_partition, end_partition):
        start = frames * partition // partition_count
        stop = frames * (partition + 1) // partition_count
        for chunk_start in range(start, stop, chunk_size):
            for job in range(len(table)):
                for field in range(_COLUMN_COUNT):
                    row[field] = (
                        table[job, field] - (chunk_start - base_frame) * strides[job, field]
                    )
                _run_job(
                    row,
                    chunk_start,
                    min(chunk_start + chunk_size, stop),
                    partition,
                    chunk_start == start,
                )


def _run_program(
    table: np.ndarray, strides: np.ndarray, split: tuple[int, int, int], thread_count: int
) -> None:
    partition_count, has_backward = split[1], False
    for job in range(len(table)):
        if table[job, 0] == _DENSE_BACKWARD:
            has_backward = True
            dense.prepare_backward(_decode_dense_backward(table[job]))
    for index in numba.prange(thread_count):
        thread = int(np.int64(index))
        first_partition = partition_count * thread // thread_count
        end_partition = partition_count * (thread + 1) // thread_count
        _run_partitions(table, strides, split, first_partition, end_partition)
    if has_backward:
        for job in numba.prange(len(table)):
            if table[job, 0] == _DENSE_BACKWARD:
                dense.finish_backward(_decode_dense_backward(table[job]), partition_count)


@functools.cache
def _compile_runner() -> Callable[..., None]:
    torch_threads = torch.get_num_threads()
    signature = "void(int64[:, ::1], int64[:, ::1], UniTuple(int64, 3), int64)"
    runner = compile_cached(signature, parallel=True)(_run_program)
    # Starting Numba's threads resets the OpenMP thread count, which PyTorch shares.
    torch.set_num_threads(torch_threads)
    # glibc returns freed memory to the system, and page-faults on reallocating it, until freeing a
    # block of this size raises its mmap threshold. The faults cost as much as the arithmetic.
    np.empty(31 * 2**20, dtype=np.uint8)
    return runner


class Program:
    """Jobs, ready to run any number of times. The first field of each is its rows per frame.

    `scratch` gives the address and frame size of tensors that nothing reads afterwards. Each
    thread reuses a few frames of these, which then stay in its cache.
    """

    def __init__(self, jobs: Sequence[Job], frames: int, scratch: list[tuple[int, int]]) -> None:
        rows = [(_LAYOUT[type(job)][0], *job, *_LAYOUT[type(job)][1]) for job in jobs]
        self._table = np.array(rows, dtype=np.int64)
        self._scratch_strides = np.zeros_like(self._table)
        if scratch:
            starts, strides = np.array(sorted(scratch)).T
            tensor_index = np.searchsorted(starts, self._table, side="right") - 1
            is_scratch = (tensor_index >= 0) & (
                self._table < (starts + frames * strides)[tensor_index]
            )
            self._scratch_strides = strides[tensor_index] * is_scratch
        min_rows, max_rows = min(job[0] for job in jobs), max(job[0] for job in jobs)
        partition_count = max(1, min(MAX_PARTS, frames, frames * max_rows // _ROWS_PER_PARTITION))
        chunk_size = max(_ROWS_IN_CACHE // max_rows, -(-_ROWS_PER_PRODUCT // min_rows))
        self._split = frames, partition_count, chunk_size

    def run_jobs(self, relocations: Sequence[tuple[int, int]] = ()) -> None:
        """Each of `relocations` is the start address of a tensor, and the one to use instead."""
        table = self._table
        for recorded_address, address in relocations:
            table = np.where(self._table == recorded_address, address, table)
        _compile_runner()(table, self._scratch_strides, self._split, numba.get_num_threads())
