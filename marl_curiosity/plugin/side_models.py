"""What the models share that train on each collected batch, apart from the policy."""

from typing import Any

from ..modules.common.actor_critic import read_action_space
from .image_inputs import list_observation_shapes
from .specs import count_features


def get_transition_options(algorithm: Any, group: str) -> dict[str, Any]:
    """The arguments of a `TransitionModule` for the agents of `group`."""
    observations = algorithm.observation_spec[group]
    n_actions, continuous = read_action_space(algorithm.action_spec[group, "action"])
    shapes = list_observation_shapes(algorithm, group)
    return {
        "observation_size": count_features(observations),
        "n_actions": n_actions,
        "continuous": continuous,
        "group": group,
        "observation_keys": list(observations.keys(True, True)),
        **({} if shapes is None else {"observation_shapes": shapes}),
    }


def apply_gradient(experiment: Any, group: str, optimiser_name: str) -> None:
    """Average the gradient over the ranks, clip it, and take a step."""
    optimiser = experiment.optimizers[group][optimiser_name]
    experiment._grad_clip(optimiser)
    optimiser.step()
    optimiser.zero_grad()
