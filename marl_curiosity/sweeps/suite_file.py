"""Parses a suite file, and the arguments that modify it."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import QuotedString
from hydra.errors import HydraException

from ..errors import SettingError, check_choice, check_range
from ..plugin import import_user_modules
from ..plugin.task_lists import join_task_names
from ..utils.file_io import check_version, read_yaml
from .settings import Settings, flatten_settings, get_override_key

FORMAT_VERSION = 1
MAX_RUN_COUNT = 20_000

_BLOCK_KEYS = ("algorithms", "tasks", "seeds", "settings", "grid")
_SUITE_KEYS = (
    *_BLOCK_KEYS,
    "also",
    "imports",
    "import_directories",
    "tune",
    "tuning_seeds",
    "format_version",
)

Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Entry:
    """An element of `algorithms` or `tasks`. Only `tune` reads `search`."""

    name: str
    label: str | None
    settings: Settings
    grid: Grid
    search: Any


@dataclass(frozen=True)
class Block:
    """The top level of a suite, or an element of `also`: algorithms x tasks x seeds."""

    algorithms: list[Entry]
    tasks: list[Entry]
    seeds: list[int]
    settings: Settings
    grid: Grid


@dataclass(frozen=True)
class Suite:
    """A parsed suite.

    Attributes:
        overrides: the command line's `KEY=VALUE` arguments that have a single value.
        override_grid: those that have several, as in `experiment.lr=0.001,0.003`.
        tune: the unparsed `tune` section.
    """

    path: Path
    blocks: list[Block]
    imports: list[str]
    import_directories: list[Path]
    overrides: list[str]
    override_grid: Grid
    tune: Any


@contextlib.contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{prefix}: {error}") from None


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def check_mapping(name: str, value: Any, valid_keys: Sequence[str]) -> None:
    if not isinstance(value, dict):
        raise SettingError(f"{name} must be a mapping, not {value!r}.")
    for key in value:
        check_choice(f"key in {name}", key, valid_keys)


def check_run_count(run_count: int) -> None:
    if run_count > MAX_RUN_COUNT:
        raise SettingError(
            f"A grid has at least {run_count:,} runs; the limit is {MAX_RUN_COUNT:,}. Split it."
        )


def parse_seeds(values: Any) -> list[int]:
    seeds = []
    for value in as_list(values):
        if not re.fullmatch(r"\d{1,20}(\.0)?", str(value), re.ASCII):
            raise SettingError(f"A seed must be a non-negative integer, not {value!r}.")
        check_range("A seed", seed := int(float(value)), 0, 2**32 - 1)
        seeds.append(seed)
    return list(dict.fromkeys(seeds))


def _parse_grid(entries: Any) -> Grid:
    grid = flatten_settings(entries or {})
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise SettingError(f"{key} under `grid` must be a non-empty list, not {values!r}.")
    return grid


def _parse_entry(value: Any) -> Entry:
    fields = dict(value) if isinstance(value, dict) else {"name": value}
    name, label, grid, search = (fields.pop(x, None) for x in ("name", "label", "grid", "search"))
    name = join_task_names(name) if isinstance(name, list) else name
    if not isinstance(name, str) or not re.fullmatch(r"[\w./+-]+", name.strip()):
        raise SettingError(f"{value!r} must be a name, or a mapping with a `name` and settings.")
    label = None if label is None else str(label)
    return Entry(name.strip(), label, flatten_settings(fields), _parse_grid(grid), search)


def _parse_block(fields: dict[str, Any]) -> Block:
    axes = {key: as_list(fields.get(key)) for key in ("algorithms", "tasks", "seeds")}
    for key, values in axes.items():
        if not values:
            raise SettingError(f"The suite has no {key}.")
    check_run_count(math.prod(map(len, axes.values())))
    return Block(
        list(map(_parse_entry, axes["algorithms"])),
        list(map(_parse_entry, axes["tasks"])),
        parse_seeds(axes["seeds"]),
        flatten_settings(fields.get("settings") or {}),
        _parse_grid(fields.get("grid")),
    )


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], Grid, dict[str, list[Any]]]:
    """Separate the single overrides, the grid, and the values of `seeds` and `imports`."""
    parser, overrides = OverridesParser.create(), []
    grid: Grid = {}
    suite_fields: dict[str, list[Any]] = {}
    for argument in arguments:
        try:
            (override,) = parser.parse_overrides([argument])
        except HydraException:
            raise SettingError(f"Cannot parse {argument!r}. Write settings as KEY=VALUE.") from None
        key = get_override_key(argument)
        if key in ("algorithm", "task", "seed"):
            hint = "Write seeds=[1,2,3]" if key == "seed" else f"Edit `{key}s` in the suite file"
            raise SettingError(f"{argument} is not valid for a suite. {hint}.")
        if not override.is_sweep_override():
            if key in ("seeds", "imports"):
                suite_fields[key] = as_list(override.value())
            else:
                overrides.append(argument)
            continue
        if not override.is_discrete_sweep():
            raise SettingError(f"{argument} must list its values, as in {key}=1,2,3.")
        items = itertools.islice(override.sweep_iterator(), MAX_RUN_COUNT + 1)
        values = [item.text if isinstance(item, QuotedString) else item for item in items]
        (suite_fields if key in ("seeds", "imports") else grid)[key] = values
    return overrides, _parse_grid(grid), suite_fields


def _parse_strings(fields: dict[str, Any], key: str) -> list[str]:
    values = as_list(fields.get(key))
    if not all(isinstance(value, str) for value in values):
        raise SettingError(f"{key} must be a list of strings, not {values!r}.")
    return values


def parse_suite(path: Path, arguments: Sequence[str] = ()) -> Suite:
    """Also imports the suite's modules, which the descriptions of its runs then record."""
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise SettingError(f"{path} must have the keys algorithms, tasks and seeds.")
    check_version(path, {"format_version": FORMAT_VERSION} | fields, FORMAT_VERSION)
    overrides, override_grid, given_fields = _split_arguments(arguments)
    with prefix_errors(path):
        check_mapping("the suite", fields, _SUITE_KEYS)
        block_fields: list[Any] = [{}, *as_list(fields.get("also"))]
        for block in block_fields:
            check_mapping("an element of `also`", block, _BLOCK_KEYS)
        blocks = [_parse_block(fields | block | given_fields) for block in block_fields]
        seeds = {seed for block in blocks for seed in block.seeds}
        if reused_seeds := seeds.intersection(parse_seeds(fields.get("tuning_seeds"))):
            raise SettingError(
                f"Seed {min(reused_seeds)} is in tuning_seeds, so its result would be biased. "
                "Use other seeds."
            )
        imports = [*_parse_strings(fields, "imports"), *_parse_strings(given_fields, "imports")]
        names = [*_parse_strings(fields, "import_directories"), "."]
        directories = [(path.parent / Path(name).expanduser()).resolve() for name in names]
        import_user_modules(imports, directories)
    return Suite(path, blocks, imports, directories, overrides, override_grid, fields.get("tune"))
