"""Recorded episodes on disk, as memory-mapped TensorDicts."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase

from .errors import SettingError, get_first_line
from .utils.file_io import check_version, read_json, write_json

FORMAT_VERSION = 1
INDEX = "dataset.json"

# Adds entries to windows in place. It receives them, their shard's index and their frames' indices.
Annotator = Callable[[TensorDictBase, int, torch.Tensor], None]


def get_group_reward(episode: TensorDictBase, group: str) -> torch.Tensor:
    """`[time, agents, 1]`: the group's rewards, or else the shared reward for each agent."""
    reward = episode.get(("next", group, "reward"), None)
    if reward is None:
        reward = episode["next", "reward"][:, None].expand(*episode.get(group).shape, 1)
    return reward


def extract_episode_frames(
    episode: TensorDictBase, keys: Iterable[Any], groups: Iterable[str]
) -> Any:
    """One episode, `[time]`, in a dataset's layout. `keys` are the observations and masks."""
    frames = episode.select(*keys, *((group, "action") for group in groups), strict=False)
    frames.set("step", torch.arange(len(episode))[:, None])
    frames.set("terminated", episode["next", "terminated"])
    for group in groups:
        reward = get_group_reward(episode, group)
        frames.set((group, "reward"), reward)
        frames.set((group, "return_to_go"), reward.flip(0).cumsum(0).flip(0))
    return frames.cpu()


def write_dataset(path: Path, shards: Iterable[TensorDictBase], metadata: dict[str, Any]) -> None:
    """Create the directory `path` atomically. Each shard is a concatenation of whole episodes."""
    if path.exists():
        raise SettingError(f"{path} exists. Choose another --out, or remove it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    staging_directory = Path(tempfile.mkdtemp(prefix=".partial.", dir=path.parent)) / "dataset"
    try:
        names: list[str] = []
        for shard in shards:
            # A full disk would crash a write to mapped memory, where it should raise.
            if shutil.disk_usage(path.parent).free < 2 * shard.bytes():
                raise SettingError(
                    f"Insufficient disk space in {path.parent} for {shard.bytes():,} bytes."
                )
            names.append(f"shard_{len(names)}")
            shard.memmap(str(staging_directory / names[-1]))
        files = (file for file in sorted(staging_directory.rglob("*")) if file.is_file())
        sizes = {
            file.relative_to(staging_directory).as_posix(): file.stat().st_size for file in files
        }
        index = {"format_version": FORMAT_VERSION, **metadata, "shards": names, "bytes": sizes}
        write_json(staging_directory / INDEX, index)
        os.rename(staging_directory, path)
    finally:
        shutil.rmtree(staging_directory.parent)


def _read_shards(path: Path) -> tuple[dict[str, Any], list[TensorDictBase]]:
    if not (path / INDEX).exists():
        raise SettingError(f"{path} is not a dataset. `marl-curiosity record RUN_DIR` creates one.")
    check_version(path / INDEX, index := read_json(path / INDEX), FORMAT_VERSION)
    try:
        # TensorDict would fill a short file with zeros, and unpickle non-tensor entries.
        for name, size in index["bytes"].items():
            if (path / name).stat().st_size != size:
                raise ValueError(f"{name} is not of its recorded size, {size} bytes")
        directories = [path / name for name in index["shards"]]
        for meta in (meta for directory in directories for meta in directory.rglob("meta.json")):
            entries = read_json(meta)
            entry_types = {x.get("type") for x in entries.values() if isinstance(x, dict)}
            if not entries["_type"].endswith(".TensorDict'>") or entry_types - {None, "TensorDict"}:
                raise ValueError(f"{meta.parent.name} holds more than tensors")
        return index, [TensorDict.load_memmap(directory) for directory in directories]
    except (OSError, KeyError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise SettingError(f"The dataset {path} is damaged: {get_first_line(error)}.") from None


def compute_dataset_digest(directories: Iterable[Path]) -> str | None:
    """The SHA-256 of the datasets' files, in order, or `None` if one of them is unreadable."""
    digest = hashlib.sha256()
    try:
        for directory in directories:
            shard_files = sorted(filter(Path.is_file, directory.glob("shard_*/**/*")))
            for path in (directory / INDEX, *shard_files):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return digest.hexdigest()


class Dataset:
    """The episodes of one or more directories that `marl-curiosity record` wrote.

    Attributes:
        shards: memory-mapped TensorDicts of frames, `[frames]`. They have `step`, `terminated` and
            any `state`, and for each group its observations, masks, `action`, `reward` and
            `return_to_go`.
        metadata: for each shard, the contents of its directory's `dataset.json`, and its `path`.
    """

    def __init__(self, paths: str | Path | Sequence[str | Path]) -> None:
        self.shards: list[TensorDictBase] = []
        self.metadata: list[dict[str, Any]] = []
        for path in [paths] if isinstance(paths, str | Path) else paths:
            index, shards = _read_shards(Path(path).expanduser())
            self.shards += shards
            self.metadata += [index | {"path": str(path)}] * len(shards)
        if not self.shards:
            raise SettingError("The dataset has no episodes.")

    def compute_returns(self, group: str) -> tuple[torch.Tensor, torch.Tensor]:
        """Of all agents, flat: each episode's return, and each step's return-to-go."""
        returns, returns_to_go = [], []
        for index, shard in enumerate(self.shards):
            to_go, is_agent = shard[group, "return_to_go"][..., 0], self.find_agents(group, index)
            returns.append(to_go[is_agent & (shard["step"] == 0)])
            returns_to_go.append(to_go[is_agent])
        return torch.cat(returns), torch.cat(returns_to_go)

    def find_agents(self, group: str, shard_index: int) -> torch.Tensor:
        """`[frames, agents]`: false for the padding of a task list."""
        team = self.shards[shard_index][group]
        return ~team.get("is_padding", torch.zeros(team.shape, dtype=torch.bool))

    def list_episode_slices(self, shard_index: int) -> list[slice]:
        """The frames of each episode in a shard."""
        step = self.shards[shard_index]["step"][:, 0]
        starts = (step == 0).nonzero()[:, 0].tolist()
        return list(map(slice, starts, [*starts[1:], len(step)]))

    def read_windows(self, group: str, shard_index: int, index: torch.Tensor) -> TensorDictBase:
        """One group's frames at `index`, `[windows, time]`, with the entries that `sample` adds."""
        shard = self.shards[shard_index]
        team, step = shard[group][index], shard["step"][index]
        team["previous_action"] = shard[group, "action"][index - 1]
        team["step"] = step[:, :, None].expand(*team.shape, 1).float()
        return TensorDict({group: team, "is_init": step == 0}, index.shape)

    def sample(
        self,
        group: str,
        n_windows: int,
        n_steps: int,
        rng: np.random.Generator,
        annotate: Annotator | None = None,
    ) -> TensorDictBase:
        """Windows of one group's consecutive frames, `[n_windows, n_steps]`.

        `is_init` marks where an episode starts. The group also gets `step` and `previous_action`,
        which is undefined at step 0. `annotate` is called with the windows of each shard.
        """
        sizes = np.array([len(shard) for shard in self.shards])
        windows = []
        for shard_index, n in enumerate(rng.multinomial(n_windows, sizes / sizes.sum())):
            if n:
                starts = rng.integers(sizes[shard_index], size=(n, 1))
                index = torch.from_numpy((starts + np.arange(n_steps)) % sizes[shard_index])
                windows.append(self.read_windows(group, shard_index, index))
                if annotate is not None:
                    annotate(windows[-1], shard_index, index)
        teams = [window[group] for window in windows]
        if masks := [team["action_mask"] for team in teams if "action_mask" in team]:
            for team in teams:  # a shard without an `action_mask` allows all actions
                team.setdefault("action_mask", masks[0].new_ones(*team.shape, masks[0].shape[-1]))
        return torch.cat(windows)
