"""Compilation decorators and random number generation for the simulators' Numba kernels."""

from pathlib import Path

import numba
import numpy as np

from ..utils.bit_mixing import SOURCE_FILE, mix_bits
from ..utils.numba_cache import compile_cached

# For the functions that Python calls.
entry = compile_cached(also=(Path(__file__), SOURCE_FILE), error_model="numpy")
# For their helpers, which must not allocate or return arrays. Without Numba's runtime they skip
# counting references to every array at every call, which would take most of their time.
rule = numba.njit(forceinline=True, _nrt=False, error_model="numpy", no_cpython_wrapper=True)


def create_random_streams(seed: int | None, num_envs: int) -> np.ndarray:
    """The state of one generator for each environment."""
    return np.random.SeedSequence(seed).generate_state(num_envs, np.uint64)


@numba.njit(forceinline=True)
def draw(streams: np.ndarray, env: int, n: int) -> int:
    """A uniform integer below `n`, from the environment's own SplitMix64 stream."""
    streams[env] += np.uint64(0x9E3779B97F4A7C15)
    return np.int64(mix_bits(streams[env]) % np.uint64(n))  # type: ignore[return-value]
