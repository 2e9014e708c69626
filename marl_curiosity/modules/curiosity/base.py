"""The base classes of exploration bonuses. All agents of a group share one module."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from tensordict.utils import unravel_key
from torch import Tensor

from ..common.transitions import TransitionModule


class Curiosity(TransitionModule, ABC):
    """Scores transitions: writes `("next", group, "bonus")`, shaped like the reward.

    Subclasses implement `compute_bonus`, and `update_state` if they keep statistics. Checkpoints
    store all parameters and buffers. `CuriosityReward` adds the bonus to the reward.
    `TransitionModule` describes the arguments.
    """

    # Whether the bonus depends on the episode's earlier steps, and so cannot be recomputed.
    episodic: ClassVar[bool] = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.episodic:
            self.in_keys.append(("next", "done"))
        self.out_keys = [unravel_key(("next", self.get_group_key("bonus")))]

    @abstractmethod
    def compute_bonus(self, tensordict: TensorDictBase) -> Tensor:
        """The bonus, `[*batch, agents]`.

        Off-policy algorithms also call it on replayed samples, unless the bonus is `episodic`.
        It must then leave the module's state unchanged.
        """

    def update_state(self, rollout: TensorDictBase) -> None:
        """Called once on each collected rollout, `[*envs, time]`, before `compute_bonus`."""

    @torch.no_grad()
    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return tensordict.set(self.out_keys[0], self.compute_bonus(tensordict).unsqueeze(-1))

    def get_episode_state(self) -> Any:
        """The state of the unfinished episodes, which a checkpoint stores beside `state_dict`."""

    def load_episode_state(self, state: Any) -> None:
        """Restore the result of `get_episode_state`."""


class EpisodicCuriosity(Curiosity):
    """A bonus with state for each episode. Pass it every rollout once, in order.

    Attributes:
        episode_state: the tensors that a subclass carries from one rollout to the next. It is
            empty before the first rollout, and checkpoints store it with the environments.
    """

    episodic = True

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.episode_state: dict[str, Tensor] = {}

    @abstractmethod
    def compute_episodic_bonus(self, rollout: TensorDictBase, episode_start: Tensor) -> Tensor:
        """The bonus, `[*envs, time, agents]`. `episode_start` is boolean, `[*envs, time]`."""

    def compute_bonus(self, tensordict: TensorDictBase) -> Tensor:
        done = tensordict["next", "done"].reshape(tensordict.shape)
        state = self.episode_state = {k: x.to(done.device) for k, x in self.episode_state.items()}
        previous_done = state.get("previous_done", torch.ones_like(done[..., :1]))
        if previous_done.shape[:-1] != done.shape[:-1]:
            raise ValueError(
                f"{type(self).__name__} has state for environments of shape "
                f"{list(previous_done.shape[:-1])}, but the rollout has shape {list(done.shape)}. "
                "Call reset_episodes() first."
            )
        state["previous_done"] = done[..., -1:].clone()
        episode_start = torch.cat([previous_done, done[..., :-1]], -1)
        return self.compute_episodic_bonus(tensordict, episode_start)

    def reset_episodes(self) -> None:
        """Discard `episode_state`. Call it after resetting environments that were not done."""
        self.episode_state = {}

    def get_episode_state(self) -> dict[str, Tensor]:
        return {key: x.to("cpu", copy=True) for key, x in self.episode_state.items()}

    def load_episode_state(self, state: dict[str, Tensor]) -> None:
        self.episode_state = {key: x.clone() for key, x in state.items()}
