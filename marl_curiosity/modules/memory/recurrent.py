"""The base of the sequence models: one network acts step by step and trains on chunks.

While acting, the memory is stored under `(group, "_<name>")`, as the state of TorchRL's RNNs does.
For training, a chunk keeps only the memory at its first step: see `store_start_memory`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from tensordict.utils import NestedKey, unravel_key
from torch import Tensor, nn
from torch.nn import functional
from torchrl.data import Composite, Unbounded
from torchrl.envs import TensorDictPrimer

from ...errors import SettingError
from ..common.actor_critic import read_features
from ..common.distributions import encode_one_hot

HISTORY_KEY = "previous"
LAST_ACTION, AGENT_STATE = "last_action", "_agent_state"  # entries of a group


class SequenceNetwork(nn.Module, ABC):
    """A network over time, on plain tensors. The initial memory is all zeros.

    Attributes:
        output_indices: if set, `Recurrent` gives each agent the outputs at its row of indices.
        n_state_outputs: the number of trailing outputs that are the recurrent state. On a chunk,
            `Recurrent` writes them to the group's `AGENT_STATE`.
    """

    memory_shape: tuple[int, ...]
    output_indices: tuple[tuple[int, ...], ...] | None = None
    n_state_outputs = 0

    @abstractmethod
    def forward(self, x: Tensor, is_init: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs, `[streams, time, outputs]`, and the memory after the last step.

        Args:
            x: `[streams, time, features]`.
            is_init: `[streams, time]`, true at an episode's first step, which resets the memory.
            memory: `[streams, *memory_shape]`, from before the first step.
        """


def get_memory_key(group: str, index: int = 0) -> tuple[str, str]:
    return group, f"_memory_{index}"


def _get_start_key(key: tuple[str, str]) -> tuple[str, str]:
    return key[0], f"start{key[1]}"


def copy_memories(
    step: Mapping[Any, Tensor] | TensorDictBase, with_hidden_states: bool = False
) -> dict[tuple[str, str], Tensor]:
    """Copies of the memories in a step, for `store_start_memory`.

    `with_hidden_states` includes those of BenchMARL's GRU and LSTM.
    """
    keys = step.keys(True, True) if isinstance(step, TensorDictBase) else step
    prefixes = ("_memory_", "_hidden_gru_", "_hidden_lstm_") if with_hidden_states else "_memory_"
    return {key: step[key].clone() for key in keys if key[-1].startswith(prefixes)}


def store_start_memory(rollout: TensorDictBase, memories: Mapping[tuple[str, str], Tensor]) -> None:
    """Store the memories from before a rollout, `[envs, time]`, once.

    Every entry of a rollout needs a time dimension, so each step holds a slice of the memory.
    """
    n_steps = rollout.shape[-1]
    for key, memory in memories.items():
        flat = functional.pad(memory.flatten(2), (0, -memory[0, 0].numel() % n_steps))
        rollout.set(_get_start_key(key), flat.unflatten(2, (n_steps, -1)).transpose(1, 2))


def read_start_memory(
    rollout: TensorDictBase, key: tuple[str, str], shape: Sequence[int]
) -> Tensor | None:
    """The memory that `store_start_memory` stored for `key`, `[envs, agents, *shape]`, or None."""
    if (sliced := rollout.get(_get_start_key(key), None)) is None:
        return None
    return sliced.transpose(1, 2).flatten(2)[..., : math.prod(shape)].unflatten(2, shape)


def read_memory(
    tensordict: TensorDictBase, key: tuple[str, str] | None, shape: Sequence[int], like: Tensor
) -> Tensor:
    """The memory before a step or chunk, of `shape` `[envs, agents, ...]`; zeros without one."""
    if key is not None and (memory := tensordict.get(key, None)) is not None:
        return memory[:, 0] if tensordict.ndim == 2 else memory.reshape(shape)
    memory = None if key is None else read_start_memory(tensordict, key, shape[2:])
    return like.new_zeros(shape) if memory is None else memory


def create_primer(keys: Sequence[tuple[str, str]], shape: tuple[int, ...]) -> TensorDictPrimer:
    """Adds zeros of `shape`, `[agents, ...]`, at each of one group's `keys` on a reset."""
    spec = Composite({name: Unbounded(shape) for _, name in keys}, shape=shape[:1])
    return TensorDictPrimer(Composite({keys[0][0]: spec}), reset_key="_reset", expand_specs=True)


def store_target_history(rollout: TensorDictBase, observation_keys: Iterable[Any]) -> None:
    """Copy the history into `rollout["next"]`, which is a target network's only input."""
    start_keys = (key for key in rollout.keys(True, True) if key[-1].startswith("start_memory_"))
    action_keys = [key for key in rollout.keys(True, True) if key[1:] == (LAST_ACTION,)]
    history = rollout.select(*observation_keys, *start_keys, *action_keys, "is_init")
    rollout.set(("next", HISTORY_KEY), history)
    for group, name in action_keys:
        rollout.set(("next", group, name), rollout[group, "action"])


def run_on_next_observations(
    network: Callable[..., Any], x: Tensor, next_x: Tensor, is_init: Tensor, memory: Any
) -> Tensor:
    """The output for each step's next observation, after all the steps up to that one.

    That equals the next step's output, except at the end of an episode or of the chunk, where
    `next_x` is inserted into the sequence as an extra step.
    """
    is_last = functional.pad(is_init[:, 1:], (0, 1), value=True).long()
    position = torch.arange(x.shape[1], device=x.device) + is_last.cumsum(1) - is_last
    stream, length = torch.arange(len(x), device=x.device)[:, None], int(position.max()) + 2
    merged_x = x.new_zeros(len(x), length, x.shape[2])
    merged_is_init = is_init.new_zeros(len(x), length)
    merged_x[stream, position + 1] = next_x
    merged_x[stream, position], merged_is_init[stream, position] = x, is_init
    return network(merged_x, merged_is_init, memory)[0][stream, position + 1]


class Recurrent(TensorDictModuleBase):
    """Runs a `SequenceNetwork` for each agent of a group.

    A TensorDict of two batch dimensions is a chunk, `[envs, time]`. One of fewer is a step, and
    gets the new memory under `next`. Both need `is_init`, from TorchRL's `InitTracker`.

    Args:
        networks: one that all agents share, or one for each agent.
        in_keys: the entries to read, flattened and concatenated.
        out_key: the key of the output.
        memory_key: from `memory_key`. With `None`, each chunk starts from a zero memory.
        n_actions: if positive, the agent's last action is appended to the features, one-hot, and
            zero at an episode's first step. A step reads it from the `action` that TorchRL's
            environments carry over, and records it as `last_action` for training. A tuple gives
            the choices of each component of a multi-discrete action.
        with_agent_ids: whether the agent's one-hot index is appended after that.

    Examples:
        >>> from torchrl.envs import InitTracker
        >>> from marl_curiosity.envs import RwareEnv
        >>> from marl_curiosity.modules import GTrXL
        >>> module = Recurrent(GTrXL(71, 5), [("agents", "observation")], ("agents", "logits"))
        >>> env = RwareEnv("tiny-2ag", num_envs=3).append_transform(InitTracker())
        >>> env = env.append_transform(module.make_primer(n_agents=2))
        >>> acted = env.rollout(9, lambda td: env.rand_action(module(td)))
        >>> trained = module(acted[:, 4:].copy())
        >>> torch.allclose(trained["agents", "logits"], acted["agents", "logits"][:, 4:], atol=1e-6)
        True
    """

    def __init__(
        self,
        networks: SequenceNetwork | Sequence[SequenceNetwork],
        in_keys: Sequence[NestedKey],
        out_key: NestedKey,
        memory_key: tuple[str, str] | None = get_memory_key("agents"),
        *,
        n_actions: int | tuple[int, ...] = 0,
        with_agent_ids: bool = False,
    ) -> None:
        super().__init__()
        if n_actions and memory_key is None:
            raise SettingError(f"n_actions={n_actions} requires a memory_key, but it is None.")
        self.n_actions, self.with_agent_ids = n_actions, with_agent_ids
        self.group = "" if memory_key is None else memory_key[0]
        networks = [networks] if isinstance(networks, nn.Module) else networks
        self.networks, self.memory_shape = nn.ModuleList(networks), networks[0].memory_shape
        self.n_state_outputs, self.output_indices = (
            networks[0].n_state_outputs,
            networks[0].output_indices,
        )
        self.feature_keys, self.memory_key = list(map(unravel_key, in_keys)), memory_key
        state_keys = [_get_start_key(memory_key), memory_key, HISTORY_KEY] if memory_key else []
        self.in_keys = [*self.feature_keys, "is_init", *state_keys]
        self.in_keys += [(self.group, LAST_ACTION)] if n_actions else []
        self.out_keys = [out_key]

    def make_primer(self, n_agents: int) -> TensorDictPrimer:
        """The transform that passes the memory from one step of an environment to the next."""
        if self.memory_key is None:
            raise SettingError("make_primer requires a memory_key, but memory_key=None.")
        return create_primer([self.memory_key], (n_agents, *self.memory_shape))

    def _read_agent_sequences(self, tensordict: TensorDictBase) -> Tensor:
        """`[envs, agents, time, features]`."""
        x = read_features(tensordict, self.feature_keys, tensordict.ndim + 1)
        n_steps = tensordict.shape[1] if tensordict.ndim == 2 else 1
        return x.reshape(-1, n_steps, *x.shape[-2:]).transpose(1, 2)

    def _record_last_action(self, step: TensorDictBase) -> None:
        team = step.get(self.group)
        if (action := team.get("action", None)) is None:
            shape = team.shape + (() if isinstance(self.n_actions, int) else (len(self.n_actions),))
            action = torch.zeros(shape, dtype=torch.long, device=step["is_init"].device)
        team.set(LAST_ACTION, action.clone())

    def _read_inputs(self, steps: TensorDictBase, is_init: Tensor | None) -> Tensor:
        """`_read_agent_sequences`, with the last actions and the agents' indices."""
        parts = [x := self._read_agent_sequences(steps)]
        if self.n_actions:
            counts = [self.n_actions] if isinstance(self.n_actions, int) else self.n_actions
            one_hot = x.new_zeros(*x.shape[:3], sum(counts))
            if (action := steps.get((self.group, LAST_ACTION), None)) is not None:
                action = action.reshape(len(x), -1, x.shape[1], len(counts)).transpose(1, 2)
                one_hot = encode_one_hot(action, counts).to(x)
            parts.append(one_hot if is_init is None else one_hot * ~is_init)
        if self.with_agent_ids:
            parts.append(torch.eye(x.shape[1]).to(x)[:, None].expand(*x.shape[:3], -1))
        return x if len(parts) == 1 else torch.cat(parts, 3)

    def _write_outputs(self, tensordict: TensorDictBase, out: Tensor) -> TensorDictBase:
        """`out` is `[envs, time, agents, outputs]`."""
        out = out.reshape(*tensordict.shape, *out.shape[-2:])
        if size := self.n_state_outputs:
            out, state = out.split([out.shape[-1] - size, size], -1)
            if tensordict.ndim == 2 and self.memory_key is not None:
                tensordict.set((self.group, AGENT_STATE), state)
        if self.output_indices is not None:
            index = torch.tensor(self.output_indices, device=out.device)
            out = out.gather(-1, index.expand(*out.shape[:-1], -1))
        return tensordict.set(self.out_keys[0], out)

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        history = tensordict.get(HISTORY_KEY, None) if self.memory_key else None
        steps = tensordict if history is None else history
        if steps.ndim > 2 or steps.get("is_init", None) is None:
            raise SettingError(
                "Recurrent requires a TensorDict with the key `is_init` from InitTracker, and a "
                f"batch_size of [], [envs] or [envs, time]. Got batch_size={list(steps.shape)}."
            )
        if self.n_actions and tensordict.ndim < 2:
            self._record_last_action(tensordict)
        is_init = steps["is_init"].reshape(steps.shape[:1].numel(), 1, -1)
        x = self._read_inputs(steps, is_init[..., None])
        is_init = is_init.expand(x.shape[:3])
        inputs = [x] if history is None else [x, self._read_inputs(tensordict, None)]
        memory_shape = *x.shape[:2], *self.memory_shape
        inputs += [is_init, read_memory(steps, self.memory_key, memory_shape, x)]
        outputs, next_memories = [], []
        chunks = zip(*(part.chunk(len(self.networks), 1) for part in inputs), strict=True)
        for network, chunk in zip(self.networks, chunks, strict=True):
            streams = [part.flatten(0, 1) for part in chunk]
            if history is None:
                out, memory = network(*streams)
                next_memories.append(memory.detach().unflatten(0, (len(x), -1)))
            else:
                out = run_on_next_observations(network, *streams)
            outputs.append(out.unflatten(0, (len(x), -1)))
        if tensordict.ndim < 2 and self.memory_key is not None:
            memory = _concatenate_agents(next_memories)
            tensordict.set(("next", *self.memory_key), memory if tensordict.ndim else memory[0])
        return self._write_outputs(tensordict, _concatenate_agents(outputs).transpose(1, 2))


def list_carried_action_keys(policy: nn.Module) -> list[tuple[str, str]]:
    """The actions of the previous step that `policy` reads while acting."""
    modules = (x for x in policy.modules() if isinstance(x, Recurrent) and x.n_actions)
    return sorted({(module.group, "action") for module in modules})


def _concatenate_agents(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, 1)
