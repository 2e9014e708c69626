"""Reads our and BenchMARL's `conf/` directories, without importing Hydra or PyTorch."""

import copy
import functools
import importlib.util
import json
from pathlib import Path
from typing import Any

from .file_io import read_yaml

CATALOG_PATH = Path(__file__).parents[1] / "conf" / "catalog.json"


@functools.cache
def _index_config_files() -> dict[str, Path]:
    directories = [CATALOG_PATH.parent]
    if (spec := importlib.util.find_spec("benchmarl")) and spec.origin:
        directories.append(Path(spec.origin).parent / "conf")
    return {
        path.relative_to(directory).with_suffix("").as_posix(): path
        for directory in directories
        for path in directory.rglob("*.yaml")
    }


def list_config_files(group: str) -> list[str]:
    """The names of the YAML files of a Hydra group, such as `layers/mlp` for `model`."""
    names = (name for name in _index_config_files() if name.startswith(f"{group}/"))
    return sorted(name.removeprefix(f"{group}/") for name in names)


def has_config_file(name: str) -> bool:
    return name in _index_config_files()


@functools.cache
def _read_config_file(name: str) -> dict[str, Any]:
    values = read_yaml(_index_config_files()[name]) or {}
    parent = f"{name.rpartition('/')[0]}/{values.pop('defaults', [None])[0]}"
    return (_read_config_file(parent) if has_config_file(parent) else {}) | values


def read_config_files(*names: str) -> dict[str, Any]:
    """The merged values of files such as `shared/ppo`, each over those of its parent file."""
    return copy.deepcopy({key: x for name in names for key, x in _read_config_file(name).items()})


@functools.cache
def read_catalog() -> dict[str, Any]:
    """The built-in registrations, as `python -m marl_curiosity.plugin.catalog` stored them."""
    return json.loads(CATALOG_PATH.read_bytes())


def read_tuned_settings(algorithm: str, bonus: str | None) -> dict[str, dict[str, Any]]:
    """For each experiment preset, the sections that `shared/tuned.yaml` gives the algorithm."""
    result = {}
    for experiment, algorithms in read_config_files("shared/tuned").items():
        sections = dict(algorithms.get(algorithm, {}))
        if bonus_values := sections.pop("bonuses", {}).get(bonus):
            sections["algorithm"] = sections.get("algorithm", {}) | {"bonus": bonus_values}
        if sections:
            result[experiment] = sections
    return result
