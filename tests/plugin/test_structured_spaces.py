"""Images, Dict observations and multi-discrete actions, from the environment to the algorithms."""

import dataclasses

import numpy as np
import pytest
import torch
from benchmarl.models import CnnConfig, GruConfig
from gymnasium import spaces
from torch import nn
from torchrl.envs import check_env_specs

from marl_curiosity.envs import PettingZooBatch
from marl_curiosity.errors import SettingError
from marl_curiosity.modules import ICM
from marl_curiosity.modules.common.image_encoder import ImageEncoder
from marl_curiosity.objectives import ICMLoss
from marl_curiosity.plugin import GtrxlConfig, PettingZooTask
from tests.experiments import create_experiment, create_small_mlp, read_metric, run_experiment
from tests.plugin import scripted
from tests.plugin.scripted import define_env
from tests.plugin.test_transformers import create_model_config

IMAGE = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
IMAGE_SPACE = spaces.Box(0, 255, IMAGE.shape, np.uint8)
# Only the action (0, [2, 6]) is legal.
MASKED_GAME = {
    "input_space": spaces.Dict(
        camera=IMAGE_SPACE, speed=spaces.Box(0, 9, (2,)), action_mask=spaces.MultiBinary(7)
    ),
    "output_space": spaces.Tuple(
        [spaces.Discrete(2, start=-1), spaces.MultiDiscrete([3, 2], start=[0, 5])]
    ),
    "get_observation": lambda env, _: {
        "camera": IMAGE * env.step_count,
        "speed": [env.step_count, 1],
        "action_mask": ([0, 1], ([0, 0, 1], [0, 1])),
    },
    "get_reward": lambda env, _, action: 1.0 if (action[0], *action[1]) == (0, 2, 6) else -9.0,
}
SMALL_CNN = dataclasses.replace(CnnConfig.get_from_yaml(), cnn_num_cells=[4])
MODELS = {
    "cnn": SMALL_CNN,
    "gru": dataclasses.replace(GruConfig.get_from_yaml(), hidden_size=8),
    "gtrxl": dataclasses.replace(GtrxlConfig.get_from_yaml(), embed_dim=16),
}


@pytest.fixture
def make_task(monkeypatch):
    def make_task(**attributes):
        env_class = define_env(**MASKED_GAME | attributes)
        monkeypatch.setattr(scripted, "parallel_env", env_class, raising=False)
        return PettingZooTask("custom", {"env": scripted.__name__})

    return make_task


def observe_value(space, value, **options):
    env_class = define_env(input_space=space, get_observation=lambda *_: value)
    team = PettingZooBatch(env_class, **options).reset()["worker"][0, 0]
    return {key: x.numpy() for key, x in team.items() if key.startswith("observation")}


def test_a_dict_with_an_image_has_an_entry_for_each_subspace():
    status_space = spaces.Dict(gear=spaces.Discrete(2), speed=spaces.Box(0, 9, (1,)))
    depth_space = spaces.Box(0, 99, IMAGE.shape)
    space = spaces.Dict(status=status_space, views=spaces.Tuple([IMAGE_SPACE, depth_space]))
    value = {"status": {"gear": 1, "speed": [7]}, "views": (IMAGE, IMAGE)}
    expected = {
        "observation_status": [0, 1, 7],
        "observation_views_0": IMAGE.astype(np.float32) / 255,
        "observation_views_1": IMAGE,
    }
    np.testing.assert_equal(observe_value(space, value), expected)
    flat = observe_value(space, value, structured_observations=False)
    np.testing.assert_equal(flat, {"observation": spaces.flatten(space, value)})


@pytest.mark.parametrize(
    ("shape", "is_channels_first"),
    [
        ((3, 8, 8), True),
        ((5, 3, 3), True),
        ((1, 6, 8), True),
        ((3, 3, 5), False),
        ((6, 8, 3), False),
    ],
)
def test_an_image_beside_a_mask_is_channels_last(shape, is_channels_first):
    image = np.random.default_rng(0).random(shape, np.float32)
    space = spaces.Dict(observation=spaces.Box(0, 1, shape), action_mask=spaces.MultiBinary(3))
    entries = observe_value(space, {"observation": image, "action_mask": [1, 1, 1]})
    expected = np.moveaxis(image, 0, -1) if is_channels_first else image
    np.testing.assert_equal(entries, {"observation": expected})


def test_entries_with_one_name_are_refused():
    with pytest.raises(SettingError, match="duplicate names"):
        observe_value(spaces.Dict({"a-b": IMAGE_SPACE, "a.b": IMAGE_SPACE}), None)


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiDiscrete([4]),
        spaces.MultiDiscrete([[2, 3], [4, 5]], np.int8, start=[[-1, 0], [3, 9]]),
        spaces.Tuple([spaces.Discrete(2), spaces.Tuple([spaces.Discrete(3, start=4)])]),
        spaces.Tuple([spaces.Box(0, 1, (2, 2)), spaces.Box(5, 6, ())]),
    ],
)
def test_actions_are_in_the_space(space):
    env = PettingZooBatch(
        define_env(output_space=space, get_reward=lambda env, _, x: float(space.contains(x))), 2
    )
    check_env_specs(env)
    assert env.rollout(4)["next", "worker", "reward"].all()


def test_random_actions_follow_the_mask_and_an_empty_component_takes_its_first_choice():
    env_class = define_env(
        output_space=spaces.MultiDiscrete([3, 2]),
        get_info=lambda *_: {"action_mask": [0, 1, 1, 0, 0]},
    )
    torch.manual_seed(0)
    actions = PettingZooBatch(env_class, 4).rollout(4)["worker", "action"]
    assert actions.flatten(0, -2).unique(dim=0).tolist() == [[1, 0], [2, 0]]


@pytest.mark.parametrize(
    ("name", "model", "encoder_count"),
    [
        ("mat_rnd", None, 3),
        ("mappo_norm_e3b", None, 2),
        ("sable", None, 1),
        ("happo", None, 4),
        ("mappo_norm", "gru", 1),
        ("mappo_norm", "gtrxl", 1),
        ("mappo_norm", "cnn", 1),
    ],
)
def test_our_algorithms_convolve_images_and_follow_masks(
    name, model, encoder_count, make_task, tmp_path
):
    options = {"critic": create_small_mlp()} if model else {}
    experiment = run_experiment(tmp_path, name, make_task(), MODELS.get(model), **options)
    assert read_metric(experiment, "collection_reward_reward_min") == [1, 1]
    encoders = [x for x in experiment.losses["worker"].modules() if isinstance(x, ImageEncoder)]
    assert [x.shapes for x in encoders] == [[(4, 5, 3), (2,)]] * encoder_count


@pytest.mark.parametrize("name", ["mat", "mappo_norm"])
def test_the_first_ppo_ratio_is_1(name, make_task, tmp_path):
    task = make_task(input_space=IMAGE_SPACE, get_observation=lambda env, _: IMAGE * env.step_count)
    experiment = run_experiment(tmp_path, name, task, on_policy_minibatch_size=64, lr=0.01)
    assert read_metric(experiment, "train_worker_kl_approx") == pytest.approx([0, 0], abs=1e-7)


@pytest.mark.parametrize(
    ("name", "action_space"), [("maddpg", spaces.Box(-1, 1, (2,))), ("vdn", spaces.Discrete(7))]
)
def test_the_cnn_of_benchmarl_reads_a_dict(name, action_space, make_task, tmp_path):
    task = make_task(output_space=action_space, get_reward=lambda *_: 1.0)
    experiment = run_experiment(tmp_path, name, task, SMALL_CNN)
    (model,) = (x for x in experiment.policy.modules() if hasattr(x, "image_in_keys"))
    assert model.image_in_keys == [("worker", "observation_camera")]
    assert model.tensor_in_keys == [("worker", "observation_speed")]
    assert experiment.result["return"].tolist() == [4] * 3


@pytest.mark.parametrize(
    ("name", "attributes", "model", "message"),
    [
        ("mappo", {}, None, "algorithm=mappo does not support .* MultiDiscrete"),
        ("madt", {}, None, "algorithm=madt does not support .* MultiDiscrete"),
        ("iql", {"output_space": spaces.Discrete(7)}, None, "Set model=layers/cnn;"),
        ("qmix", {"output_space": spaces.Discrete(7)}, SMALL_CNN, "takes one observation entry"),
        ("mappo", {"output_space": spaces.Discrete(7)}, SMALL_CNN, "Set critic_model=layers/cnn"),
    ],
)
def test_unsupported_combinations_are_refused(
    name, attributes, model, message, make_task, tmp_path
):
    with pytest.raises(SettingError, match=message):
        create_experiment(tmp_path, name, make_task(**attributes), model, critic=create_small_mlp())


def test_the_inverse_loss_is_a_sum_of_cross_entropies(make_task):
    rollout = (
        make_task(get_observation=lambda *_: IMAGE, input_space=IMAGE_SPACE)
        .make_env(2, 0, "cpu")
        .rollout(4)
    )
    icm = ICM(60, [2, 3, 2], group="worker", observation_shapes=[IMAGE.shape])
    nn.init.normal_(icm.inverse_model.layers[-1].bias)
    logits = icm.predict_action(*icm.encode_transitions(icm.read_transitions(rollout)))
    alive = rollout["worker", "mask"]
    pairs = zip(
        logits[alive].split([2, 3, 2], -1), rollout["worker", "action"][alive].T, strict=True
    )
    expected = sum(nn.functional.cross_entropy(*pair) for pair in pairs)
    torch.testing.assert_close(ICMLoss(icm, forward_weight=0)(rollout)["loss_inverse"], expected)


@pytest.mark.parametrize("model_name", ["drqn", "atm"])
def test_a_multi_discrete_last_action_is_an_input(model_name, make_task, tmp_path):
    task = make_task(input_space=spaces.Box(0, 1, (2,)), get_observation=lambda *_: np.zeros(2))
    model, critic = create_model_config(model_name), create_small_mlp()
    options = {"critic": critic, "on_policy_minibatch_size": 64}
    experiment = create_experiment(tmp_path, "mappo_norm", task, model, **options)
    (network,) = experiment.group_policies["worker"].actor.recurrent.networks
    inputs = []
    network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    action = experiment.source.collect_batch()["worker", "action"][0, 0]
    counts = experiment.action_spec["worker", "action"].nvec[0].tolist()
    expected = torch.cat([torch.eye(n)[x] for n, x in zip(counts, action.T, strict=True)], 1)
    first, second = (x[: len(action), 0, 2 : 2 + sum(counts)] for x in inputs[:2])
    assert not first.any()
    assert torch.equal(second, expected)
    experiment.run()
    assert read_metric(experiment, "train_worker_kl_approx") == pytest.approx([0, 0], abs=1e-7)
