"""The exponent of a standard normal density, and its gradient."""

from typing import NamedTuple

import numpy as np

from .simd import compile_kernel, load_scalar, store_scalar


class GaussianExponent(NamedTuple):
    """-|z|^2 / 2 for each row, or with `grad_z` the gradient, where `out` is that of the result."""

    rows: int  # per frame
    size: int
    z: int
    out: int
    grad_z: int = 0


@compile_kernel
def compute_exponent(job: GaussianExponent, start: int, stop: int) -> None:
    for row in range(start * job.rows, stop * job.rows):
        total = np.float32(0)
        for offset in range(row * job.size, (row + 1) * job.size):
            z = load_scalar(job.z + offset)
            if job.grad_z:
                store_scalar(job.grad_z + offset, -z * load_scalar(job.out + row))
            total += z * z
        if not job.grad_z:
            store_scalar(job.out + row, total * np.float32(-0.5))
