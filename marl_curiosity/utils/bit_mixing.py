"""An integer hash for Numba kernels. Pass `SOURCE_FILE` to the `compile_cached` of each user."""

from pathlib import Path

import numba
import numpy as np

SOURCE_FILE = Path(__file__)


@numba.njit(forceinline=True)
def mix_bits(x: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))
