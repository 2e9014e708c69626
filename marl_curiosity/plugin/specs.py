"""Sizes of TorchRL specs."""

from torchrl.data import Composite


def count_features(spec: Composite) -> int:
    """The element count of all leaves of a spec; for a group's spec, those of one agent."""
    return sum(leaf.shape[spec.ndim :].numel() for leaf in spec.values(True, True))
