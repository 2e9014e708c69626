"""Action masks, observations and the global state. The kernels fill arrays of zeros."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..numba_utils import entry, rule
from .battle import (
    FIRST_MOVE,
    FIRST_TARGET,
    MOVES,
    NO_UNIT,
    NOOP,
    STOP,
    Battle,
    TypeTable,
    compute_norm,
    is_within_distance,
    load_unit_types,
)

SIGHT_RANGE, TARGET_RANGE = 9, 6


def _compute_status_sizes(battle: Battle) -> list[int]:
    """The number of health, shield and type features of an ally and of an enemy."""
    return [1 + shield + battle.n_types for shield in (battle.ally_shields, battle.enemy_shields)]


def get_observed_unit_blocks(battle: Battle) -> list[tuple[int, int, int]]:
    """The (start index, unit count, features per unit) of an observation's enemies and allies."""
    ally_size, enemy_size = (4 + size for size in _compute_status_sizes(battle))
    enemies = len(MOVES), len(battle.enemies), enemy_size
    return [
        enemies,
        (len(MOVES) + len(battle.enemies) * enemy_size, len(battle.allies) - 1, ally_size),
    ]


def compute_feature_sizes(battle: Battle) -> tuple[int, int]:
    """The lengths of an observation and of the state."""
    n_allies = len(battle.allies)
    n_enemies = len(battle.enemies)
    ally_size, enemy_size = _compute_status_sizes(battle)
    observation_size = (
        len(MOVES)
        + sum(count * size for _, count, size in get_observed_unit_blocks(battle))
        + ally_size
    )
    state_size = n_allies * (3 + ally_size + battle.n_actions) + n_enemies * (2 + enemy_size)
    return observation_size, state_size


def list_feature_names(battle: Battle, type_indices: Mapping[str, int]) -> list[Hashable]:
    """Those of an observation. The features of unit types are named after the types."""
    type_names = {index: name for name, index in type_indices.items()}
    types = [f"type {type_names.get(index, index)}" for index in range(battle.n_types)]
    ally_status, enemy_status = (
        ["hp", *["shield"] * has_shields, *types]
        for has_shields in (battle.ally_shields, battle.enemy_shields)
    )
    names: list[Hashable] = [f"move {index}" for index in range(len(MOVES))]
    for side, count, status in (
        ("enemy", len(battle.enemies), enemy_status),
        ("ally", len(battle.allies) - 1, ally_status),
    ):
        features = "flag", "distance", "x", "y", *status
        names += [f"{side} {index} {name}" for index in range(count) for name in features]
    return [*names, *(f"own {name}" for name in ally_status)]


@rule
def _is_walkable(battle: Battle, point: complex) -> bool:
    height, width = battle.walkable.shape
    is_in_bounds = 0 <= point.real < width and 0 <= point.imag < height
    return is_in_bounds and battle.walkable[int(point.imag), int(point.real)]


@rule
def _is_in_target_range(units: Any, i: int, j: int) -> bool:
    return units[j].in_play and is_within_distance(
        units[i].position, units[j].position, TARGET_RANGE
    )


@rule
def _fill_mask(battle: Battle, units: Any, i: int, mask: np.ndarray) -> None:
    mask[STOP] = True
    for move in range(len(MOVES)):
        mask[FIRST_MOVE + move] = _is_walkable(battle, units[i].position + MOVES[move])
    is_healer = battle.unit_types[i].is_healer
    target_ids = battle.allies if is_healer else battle.enemies
    for index in range(len(target_ids)):
        if _is_in_target_range(units, i, target_ids[index]) and not (
            is_healer and battle.unit_types[target_ids[index]].is_healer
        ):
            mask[FIRST_TARGET + index] = True


@rule
def _compute_fraction(amount: float, maximum: float) -> float:
    return amount / maximum if maximum else 0.0


@rule
def _has_shields(battle: Battle, j: int) -> bool:
    return battle.ally_shields if battle.unit_types[j].is_ally else battle.enemy_shields


@rule
def _write_shield_and_type(
    battle: Battle, units: Any, j: int, out: np.ndarray, start_index: int
) -> None:
    if _has_shields(battle, j):
        out[start_index] = _compute_fraction(units[j].shield, battle.unit_types[j].shield)
    if battle.n_types:
        out[start_index + _has_shields(battle, j) + battle.unit_types[j].type_index] = 1


@rule
def _write_observed_unit(
    battle: Battle, units: Any, i: int, j: int, is_targetable: bool, out: Any, start_index: int
) -> int:
    """Write unit `j`'s features relative to unit `i`. Returns the next block's start index."""
    offset = units[j].position - units[i].position
    if units[j].in_play and is_within_distance(offset, 0j, SIGHT_RANGE):
        out[start_index], out[start_index + 1] = is_targetable, compute_norm(offset) / SIGHT_RANGE
        out[start_index + 2] = offset.real / SIGHT_RANGE
        out[start_index + 3] = offset.imag / SIGHT_RANGE
        out[start_index + 4] = units[j].hp / battle.unit_types[j].hp
        _write_shield_and_type(battle, units, j, out, start_index + 5)
    return start_index + 5 + _has_shields(battle, j) + battle.n_types


@rule
def _fill_observation(battle: Battle, units: Any, i: int, mask: np.ndarray, out: Any) -> None:
    for move in range(len(MOVES)):
        out[move] = mask[FIRST_MOVE + move]
    start_index = len(MOVES)
    for index in range(len(battle.enemies)):
        is_targetable = mask[FIRST_TARGET + index]
        if battle.unit_types[i].is_healer:
            # As in SMAClite, a healer's flag in an enemy's block refers to the ally of that index.
            ally = battle.allies[index] if index < len(battle.allies) else i
            is_targetable = ally != i and _is_in_target_range(units, i, ally)
        start_index = _write_observed_unit(
            battle, units, i, battle.enemies[index], is_targetable, out, start_index
        )
    for j in battle.allies:
        if j != i:
            start_index = _write_observed_unit(battle, units, i, j, True, out, start_index)
    out[start_index] = units[i].hp / battle.unit_types[i].hp
    _write_shield_and_type(battle, units, i, out, start_index + 1)


@rule
def _write_status(battle: Battle, units: Any, j: int, out: np.ndarray, start_index: int) -> int:
    unit, unit_type = units[j], battle.unit_types[j]
    position_index = start_index + 1 + unit_type.is_ally
    if unit.in_play:
        out[start_index] = unit.hp / unit_type.hp
        if unit_type.is_ally and unit_type.is_healer:
            out[start_index + 1] = _compute_fraction(unit.energy, unit_type.energy)
        elif unit_type.is_ally:
            out[start_index + 1] = _compute_fraction(unit.cooldown, unit_type.cooldown)
        out[position_index] = unit.position.real / battle.width - 0.5
        out[position_index + 1] = unit.position.imag / battle.height - 0.5
        _write_shield_and_type(battle, units, j, out, position_index + 2)
    return position_index + 2 + _has_shields(battle, j) + battle.n_types


@rule
def _fill_state(battle: Battle, units: Any, out: np.ndarray) -> None:
    start_index = 0
    for unit_ids in (battle.allies, battle.enemies):
        for j in unit_ids:
            start_index = _write_status(battle, units, j, out, start_index)
    for j in battle.allies:
        if units[j].action != NO_UNIT:
            out[start_index + units[j].action] = 1
        start_index += battle.n_actions


@entry
def write_features(
    battle: Battle,
    type_table: TypeTable,
    batch_units: np.ndarray,
    masks: np.ndarray,
    observations: np.ndarray,
    states: np.ndarray,
) -> None:
    for env in range(len(batch_units)):
        load_unit_types(battle, type_table, env)
        units = batch_units[env]
        for agent, i in enumerate(battle.allies):
            if units[i].in_play:
                _fill_mask(battle, units, i, masks[env, agent])
                _fill_observation(battle, units, i, masks[env, agent], observations[env, agent])
            else:
                masks[env, agent, NOOP] = True
        _fill_state(battle, units, states[env])
