"""BenchMARL's task interface for our batched environments."""

import re
from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from benchmarl.environments import TaskClass
from tensordict import TensorDictBase
from torchrl.data import Composite
from torchrl.envs import EnvBase, Transform

from ..envs import ArrayEnv, TrialEnv
from ..modules import EntityLayout


class TrainingEnvTransform(Transform):
    """Staggers the step counts of its parent environment, and gives it a separate seed.

    BenchMARL builds the training and the evaluation environment from the same arguments. The
    reward-sum transform is the one thing that only the former gets, and our environments sum
    their own rewards, so this transform replaces it.
    """

    def _reset_env_preprocess(self, tensordict: TensorDictBase | None) -> TensorDictBase | None:
        env = self.parent.base_env
        if not env.stagger:
            env.stagger = True
            if env.initial_seed is not None:
                env.set_seed(
                    int(np.random.SeedSequence([env.initial_seed, 1]).generate_state(1)[0])
                )
        return tensordict


class ArrayTask(TaskClass):
    """A task on an `ArrayEnv`. Subclasses implement `make_env` and `env_name`."""

    # The root entry that holds what papers report for an episode, such as `team_return`.
    score_name: str | None = None
    # Whether every finished run records a video of its policy.
    records_final_video: bool = False

    @property
    def choice(self) -> str:
        """The name that `task=` selects. Options may give the task a different `name`."""
        return "custom" if self.name.startswith("custom_") else self.name

    @abstractmethod
    def make_env(self, num_envs: int, seed: int | None, device: Any) -> ArrayEnv:
        """A batch of `num_envs` environments, with the options in `self.config`."""

    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], EnvBase]:
        return partial(self._create_env, num_envs, seed, device)

    def _create_env(self, num_envs: int, seed: int | None, device: Any) -> ArrayEnv:
        env, n_episodes = self.make_env(num_envs, seed, device), self.config.get("trial_episodes")
        return env if n_episodes is None else TrialEnv(env, n_episodes)

    def get_reward_sum_transform(self, env: EnvBase) -> Transform:
        return TrainingEnvTransform()

    def log_info(self, batch: TensorDictBase) -> dict[str, float]:
        if self.score_name is None:
            return {}
        scores = batch["next", self.score_name][batch["next", "done"]]
        scores = scores[scores.isfinite()]  # NaN marks the shortened first episodes
        return {f"collection/{self.score_name}": scores.mean().item()} if len(scores) else {}

    def supports_continuous_actions(self) -> bool:
        return False

    def supports_discrete_actions(self) -> bool:
        return True

    def has_multi_discrete_actions(self) -> bool:
        return False

    def has_image_observations(self) -> bool:
        """Whether observations of `[height, width, channels]` get a convolutional encoder.

        If so, a group may have several observations, named `observation_<key>`.
        """
        return False

    def has_render(self, env: EnvBase) -> bool:
        return True

    def max_steps(self, env: EnvBase) -> int:
        return env.episodes.max_steps

    def group_map(self, env: EnvBase) -> dict[str, list[str]]:
        return env.group_map

    def action_spec(self, env: EnvBase) -> Composite:
        spec = env.full_action_spec_unbatched.clone()
        # This spec is the one object that BenchMARL passes unchanged from a task to its models.
        spec.entity_layouts = self.entity_layouts(env)
        return spec

    def entity_layouts(self, env: EnvBase) -> dict[str, EntityLayout]:
        """For each group whose observations list entities, their layout, which UPDeT needs."""
        return {}

    def observation_spec(self, env: EnvBase) -> Composite:
        pattern = "observation(_.+)?" if self.has_image_observations() else "observation"
        return _select_observation_spec(env, pattern)

    def action_mask_spec(self, env: EnvBase) -> Composite | None:
        return _select_observation_spec(env, "action_mask")

    def state_spec(self, env: EnvBase) -> Composite | None:
        return _select_observation_spec(env, "state")

    def info_spec(self, env: EnvBase) -> None:
        return None


def _select_observation_spec(env: EnvBase, pattern: str) -> Composite | None:
    """The observations whose names match `pattern`, at the root or in the groups."""
    spec = env.full_observation_spec_unbatched.clone()
    for key, entry in list(spec.items()):
        if isinstance(entry, Composite):
            for other in [name for name in list(entry.keys()) if not re.fullmatch(pattern, name)]:
                del entry[other]
        if entry.is_empty() if isinstance(entry, Composite) else not re.fullmatch(pattern, key):
            del spec[key]
    return None if spec.is_empty() else spec


def select_simulator_options(config: dict[str, Any]) -> dict[str, Any]:
    """A task's options, without those that `ArrayTask` applies itself."""
    return {key: x for key, x in config.items() if key != "trial_episodes"}


def create_custom_name(text: str) -> str:
    """A task name for the user's own file or module, safe in paths."""
    return "custom_" + re.sub(r"\W+", "_", text).strip("_").lower()[-60:]
