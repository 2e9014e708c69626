"""The hash tables of `Novelty`. An atom is a feature together with its non-zero, binned value."""

from typing import NamedTuple

import numba
import numpy as np

from ..utils.bit_mixing import SOURCE_FILE, mix_bits
from ..utils.numba_cache import compile_cached

COUNT_BITS = 18  # the lifelong table has 2**COUNT_BITS rows
VISIT_BITS = 14  # each agent's episodic table has 2**VISIT_BITS flags
MAX_ATOMS = 16  # bounds the pairs of one step, whatever the observation's size
TRACE_LENGTH = 128  # the first visits before a reward that get credit for it
CREDIT_DISCOUNT = 0.98  # for each later first visit
COUNT, CREDIT = range(2)  # the columns of the lifelong table

_inline = numba.njit(inline="always")


class Steps(NamedTuple):
    features: np.ndarray  # [envs, time, agents, features]
    alive: np.ndarray  # [envs, time, agents]. Other agents are neither counted nor scored
    is_rewarded: np.ndarray  # [envs, time, agents]
    episode_start: np.ndarray  # [envs, time]


class EpisodeTables(NamedTuple):
    visited: np.ndarray  # [envs, agents, bytes]: a flag for each hash of an observation
    trace: np.ndarray  # [envs, agents, TRACE_LENGTH, MAX_ATOMS]: a ring of atoms, padded with 0
    n_traced: np.ndarray  # [envs, agents]: first visits since the last reward or reset


@_inline
def _hash_atom(feature_index: int, value: float) -> np.int32:
    """Never 0."""
    value_bits = np.uint64(np.float32(value).view(np.uint32))
    bits = mix_bits((np.uint64(feature_index) << np.uint64(32)) | value_bits)
    return np.int32(bits | np.uint64(1))


@_inline
def _find_atoms(features: np.ndarray, bin_width: np.ndarray, out: np.ndarray) -> np.ndarray:
    """The atoms' hashes, as a slice of `out`."""
    n_atoms = 0
    for index, value in enumerate(features):
        width = bin_width[index]
        if 2 * abs(value) > width:
            out[n_atoms] = _hash_atom(index, np.rint(value / width) * width)
            n_atoms += 1
    return out[:n_atoms]


@_inline
def _get_pair_index(first: np.int32, second: np.int32) -> np.uint32:
    return np.uint32(first + second) >> np.uint32(32 - COUNT_BITS)


@_inline
def _keep_rarest(
    atoms: np.ndarray, atom_counts: np.ndarray, n_atoms: int, atom: np.int32, count: float
) -> int:
    """Insert `atom` into `atoms`, which is sorted by `atom_counts`. Returns the new `n_atoms`."""
    if n_atoms == MAX_ATOMS and count >= atom_counts[n_atoms - 1]:
        return n_atoms
    index = min(n_atoms, MAX_ATOMS - 1)
    while index and atom_counts[index - 1] > count:
        atoms[index], atom_counts[index] = atoms[index - 1], atom_counts[index - 1]
        index -= 1
    atoms[index], atom_counts[index] = atom, count
    return min(n_atoms + 1, MAX_ATOMS)


@_inline
def _sum_pair_scores(atoms: np.ndarray, scores: np.ndarray, new_counts: np.ndarray) -> float:
    """The sum of `scores` over the pairs i <= j. It also adds the pairs i < j to `new_counts`."""
    total = np.float32(0)
    for i in range(len(atoms)):
        for j in range(i + 1):
            index = _get_pair_index(atoms[i], atoms[j])
            total += scores[index]
            new_counts[index] += i != j
    return float(total)


@_inline
def _record_visit(visited: np.ndarray, state_hash: int) -> bool:
    """Set the flag of `state_hash`. Returns whether it was unset."""
    index = mix_bits(np.uint64(state_hash)) >> np.uint64(64 - VISIT_BITS)
    byte_index, bit = index >> np.uint64(3), np.uint8(1) << np.uint8(index & np.uint64(7))
    is_first_visit = not visited[byte_index] & bit
    visited[byte_index] |= bit
    return is_first_visit


@_inline
def _add_credit(trace: np.ndarray, n_traced: int, new_credit: np.ndarray) -> None:
    """Add CREDIT_DISCOUNT^k to the pairs of the first visit that is k before the newest."""
    for age in range(min(n_traced, TRACE_LENGTH)):
        atoms, credit = trace[(n_traced - 1 - age) % TRACE_LENGTH], CREDIT_DISCOUNT**age
        for i in range(np.count_nonzero(atoms)):
            for j in range(i + 1):
                new_credit[_get_pair_index(atoms[i], atoms[j])] += credit


@compile_cached(also=(SOURCE_FILE,), error_model="numpy")
def compute_novelty(
    steps: Steps, bin_width: np.ndarray, table: np.ndarray, episodes: EpisodeTables
) -> tuple[np.ndarray, np.ndarray]:
    """The bonus, `[envs, time, agents]`, and the increments to `table`. Updates `episodes`.

    `bin_width` has a power of two for each feature. `table` is the lifelong one, `[2, rows]`.
    """
    n_envs, n_steps, n_agents, n_features = steps.features.shape
    bonus, increments = np.zeros((n_envs, n_steps, n_agents), np.float32), np.zeros_like(table)
    counts, new_counts, one = table[COUNT], increments[COUNT], np.float32(1)
    scores = (table[CREDIT] + one) / (counts + one)
    all_atoms, atom_counts = np.empty(n_features, np.int32), np.empty(MAX_ATOMS, table.dtype)
    for env, agent in np.ndindex(n_envs, n_agents):
        visited, trace = episodes.visited[env, agent], episodes.trace[env, agent]
        n_traced: int = episodes.n_traced[env, agent]  # type: ignore[assignment]
        for t in range(n_steps):
            if steps.episode_start[env, t]:
                visited[:], n_traced = 0, 0
            if not steps.alive[env, t, agent]:
                continue
            if steps.is_rewarded[env, t, agent]:
                _add_credit(trace, n_traced, increments[CREDIT])
                n_traced = 0
            step_atoms = _find_atoms(steps.features[env, t, agent], bin_width, all_atoms)
            if not _record_visit(visited, step_atoms.sum()):
                continue
            atoms, n_atoms = trace[n_traced % TRACE_LENGTH], 0
            atoms[:], n_traced = 0, n_traced + 1
            for atom in step_atoms:
                index = _get_pair_index(atom, atom)
                new_counts[index] += 1
                n_atoms = _keep_rarest(atoms, atom_counts, n_atoms, atom, counts[index])
            bonus[env, t, agent] = np.sqrt(_sum_pair_scores(atoms[:n_atoms], scores, new_counts))
        episodes.n_traced[env, agent] = n_traced
    return bonus, increments
