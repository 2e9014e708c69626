"""Standardises a policy's inputs without disturbing PPO's probability ratio."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tensordict import TensorDictBase
from tensordict.utils import NestedKey
from torch import Tensor, nn

from .padding import read_unpadded_rows
from .running_moments import RunningMoments


class InputScaler(nn.Module):
    """Running moments of each feature, kept twice: for acting, and as they were one rollout ago.

    Training on a rollout must see it as acting did, although the moments have since taken it in.

    Args:
        shapes: for each key, its shape without the batch and agent dimensions, such as
            `{("agents", "observation"): (71,)}`.
    """

    def __init__(self, shapes: Mapping[NestedKey, Sequence[int]]) -> None:
        super().__init__()
        self.keys = list(shapes)
        # The floor limits the gain on a feature that has hardly varied so far to 10.
        self.acting, self.training_copy = (
            nn.ModuleList(RunningMoments(0.99, 0.01, tuple(shape)) for shape in shapes.values())
            for _ in range(2)
        )

    def update(self, rollout: TensorDictBase) -> None:
        for old, new in zip(self.training_copy.buffers(), self.acting.buffers(), strict=True):
            old.copy_(new)
        for key, moments in self._zip_with_keys(self.acting):
            moments.update(read_unpadded_rows(rollout, key).to(moments.mean.dtype))

    def calibrate(self, frames: TensorDictBase) -> None:
        """Give both copies the moments of those keys that `frames` has, as from a dataset."""
        for key, moments in (
            *self._zip_with_keys(self.acting),
            *self._zip_with_keys(self.training_copy),
        ):
            if frames.get(key, None) is not None:
                moments.update(read_unpadded_rows(frames, key).to(moments.mean.dtype))
                moments.weight.fill_(1 / (1 - moments.decay))  # so that one rollout moves it little

    def forward(
        self, tensordict: TensorDictBase, acting: bool, keys: Sequence[NestedKey] | None = None
    ) -> dict[NestedKey, Tensor]:
        """The standardised entries: all, or those at `keys`."""
        pairs = self._zip_with_keys(self.acting if acting else self.training_copy)
        return {
            key: moments.normalise(tensordict[key])
            for key, moments in pairs
            if not keys or key in keys
        }

    def _zip_with_keys(self, moments: Iterable[Any]) -> Iterable[tuple[NestedKey, RunningMoments]]:
        return zip(self.keys, moments, strict=True)
