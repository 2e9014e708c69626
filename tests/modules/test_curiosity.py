import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.testing import assert_close

from marl_curiosity.modules import E3B, ICM, RND, CuriosityReward
from marl_curiosity.objectives import E3BLoss, ICMLoss, RNDLoss

BONUS, REWARD = ("next", "agents", "bonus"), ("next", "agents", "reward")
MODULES_AND_LOSSES = [(ICM, ICMLoss), (RND, RNDLoss), (E3B, E3BLoss)]


def create_rollout(continuous=False, shape=(2, 6, 3), features=7, n_actions=4):
    """The action shows in the next observation."""
    index, observation = torch.randint(n_actions, shape), torch.randn(*shape, features)
    effect = torch.randn(*shape, n_actions) if continuous else torch.eye(n_actions)[index]
    next_observation = observation + 2 * torch.nn.functional.pad(effect, (0, features - n_actions))
    step = TensorDict(
        {"observation": observation, "action": effect if continuous else index}, shape
    )
    next_step = TensorDict(
        {"observation": next_observation, "reward": torch.randn(*shape, 1)}, shape
    )
    done = torch.rand(*shape[:2], 1) < 0.25
    return TensorDict({"agents": step, "next": {"agents": next_step, "done": done}}, shape[:2])


def apply_mlp_in_numpy(mlp, x):
    x = np.asarray(x, np.float64)
    for layer in mlp.layers:
        x = x @ layer.weight.detach().numpy() + layer.bias.detach().numpy()
        x = x if layer is mlp.layers[-1] else np.maximum(x, 0)
    return x


@pytest.mark.parametrize("continuous", [False, True])
def test_icm_bonus_and_loss_equal_a_numpy_reference(continuous):
    icm, data = ICM(7, 4, continuous=continuous, feature_size=5), create_rollout(continuous)
    bonus, out = icm(data)[BONUS], ICMLoss(icm, reduction="none")(data)
    for index in np.ndindex(2, 6, 3):
        step, next_step = data["agents"][index], data["next", "agents"][index]
        phi, next_phi = (
            apply_mlp_in_numpy(icm.encoder, x["observation"]) for x in (step, next_step)
        )
        action = step["action"].numpy() if continuous else np.eye(4)[step["action"]]
        error = ((apply_mlp_in_numpy(icm.forward_model, [*phi, *action]) - next_phi) ** 2).sum()
        prediction = apply_mlp_in_numpy(icm.inverse_model, [*phi, *next_phi])
        inverse = (
            ((prediction - action) ** 2).mean()
            if continuous
            else np.log(np.exp(prediction).sum()) - prediction @ action
        )
        assert bonus[index].item() == pytest.approx(1e-3 / 2 * error, rel=1e-4)
        assert out["loss_forward"][index].item() == pytest.approx(0.2 * error / 2 / 5, rel=1e-4)
        assert out["loss_inverse"][index].item() == pytest.approx(0.8 * inverse, rel=1e-4)


def test_rnd_bonus_equals_a_numpy_reference():
    rnd, data = RND(7, 4), create_rollout()
    x = data["next", "agents", "observation"].numpy()
    x = ((x - x.mean((0, 1, 2))) / x.std((0, 1, 2))).clip(-5, 5)
    expected = (
        (apply_mlp_in_numpy(rnd.predictor, x) - apply_mlp_in_numpy(rnd.target, x)) ** 2
    ).mean(-1, keepdims=True)
    np.testing.assert_allclose(CuriosityReward(rnd).update(data)[BONUS], expected, rtol=1e-4)


@given(st.integers(0, 100), st.integers(1, 11), st.booleans())
def test_e3b_equals_a_direct_inverse_across_rollouts_and_resets(seed, split_index, scores_next):
    torch.manual_seed(seed)
    e3b = E3B(7, 4, feature_size=5, ridge=0.3, scores_next_observation=scores_next)
    data = create_rollout(shape=(2, 12, 3))
    bonus = torch.cat(
        [e3b(part.clone())[BONUS] for part in (data[:, :split_index], data[:, split_index:])], 1
    )
    step = data["next"] if scores_next else data
    phi = apply_mlp_in_numpy(e3b.encoder, step["agents", "observation"])
    for env, agent in np.ndindex(2, 3):
        earlier = []
        for t, x in enumerate(phi[env, :, agent]):
            covariance = 0.3 * np.eye(5) + sum(np.outer(y, y) for y in earlier)
            expected = x @ np.linalg.solve(covariance, x) if earlier or scores_next else 0
            assert bonus[env, t, agent].item() == pytest.approx(expected, rel=1e-3)
            earlier = [] if data["next", "done"][env, t] else [*earlier, x]
    with pytest.raises(ValueError, match="reset_episodes"):
        e3b(create_rollout(shape=(5, 2, 3)))


@pytest.mark.parametrize("module", [ICM, RND, E3B])
def test_each_agent_is_scored_independently_and_as_a_single_agent_would_be(module):
    data = create_rollout()
    torch.manual_seed(1)
    team = module(7, 4)(data)[BONUS]
    single_agent = data["agents"][..., 1].set(
        "next", data["next", "agents"][..., 1].exclude("bonus")
    )
    single_agent["next", "done"], single_agent["action"] = (
        data["next", "done"],
        torch.eye(4)[single_agent["action"]].long(),
    )
    torch.manual_seed(1)
    reward = CuriosityReward(module(7, 4, group=None))
    assert_close(
        reward(reward.curiosity(single_agent))["next", "reward"], (data[REWARD] + team)[:, :, 1]
    )


@pytest.mark.parametrize("module", [ICM, RND, E3B])
def test_scoring_trains_nothing(module):
    reward, data = (
        CuriosityReward(module(7, 4, normalise_observations=True), normalise=True),
        create_rollout(),
    )
    reward.update(create_rollout())
    before = {key: x.clone() for key, x in reward.state_dict().items()}
    assert not reward(reward.rescore(reward.curiosity(data)))[REWARD].requires_grad
    assert_close(dict(reward.state_dict()), before, rtol=0, atol=0)


def train_loss(loss, make_batch, steps):
    optimiser = torch.optim.Adam(loss.parameters(), 3e-3)
    for _ in range(steps):
        out = loss(make_batch())
        sum(x for key, x in out.items() if key.startswith("loss_")).backward()
        optimiser.step()
        optimiser.zero_grad()
    return out


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("module", "loss_class"), MODULES_AND_LOSSES[::2])
def test_the_inverse_loss_falls_near_zero(module, loss_class, continuous):
    loss = loss_class(module(7, 4, continuous=continuous))
    out = train_loss(loss, lambda: create_rollout(continuous, (8, 8, 3)), 250)
    assert out["loss_inverse"] < 0.05
    assert continuous or out["inverse_accuracy"] > 0.98


@pytest.mark.parametrize("forward_trains_features", [False, True])
def test_which_losses_reach_the_features(forward_trains_features):
    icm = ICM(7, 4)
    out = ICMLoss(icm, forward_trains_features=forward_trains_features)(create_rollout())

    def has_encoder_gradient(key):
        weight = icm.encoder.layers[0].weight
        return torch.autograd.grad(out[key], weight, retain_graph=True, materialize_grads=True)[
            0
        ].any()

    assert has_encoder_gradient("loss_inverse")
    assert has_encoder_gradient("loss_forward") == forward_trains_features


def test_rnd_bonus_falls_on_training_data_and_its_target_is_frozen():
    rnd, training_data = RND(7, 4), create_rollout()
    target = [x.clone() for x in rnd.target.parameters()]
    train_loss(RNDLoss(rnd), lambda: training_data, 400)
    assert rnd(training_data)[BONUS].mean() * 20 < rnd(create_rollout())[BONUS].mean()
    assert all(map(torch.equal, target, rnd.target.parameters()))


@pytest.mark.parametrize(("module", "loss_class"), MODULES_AND_LOSSES)
def test_dead_agents_get_no_bonus_and_no_loss(module, loss_class):
    curiosity, data = module(7, 4), create_rollout()
    alive = data["agents", "mask"] = torch.rand(2, 6, 3) < 0.6
    clean = loss_class(curiosity)(data)
    data["next", "agents", "observation"][~alive] = 99
    assert (loss_class(curiosity)(data) == clean).all()
    reward = CuriosityReward(curiosity, 2, normalise=True)
    added = (reward(reward.update(data))[REWARD] - data[REWARD])[..., 0]
    assert (added[~alive] == 0).all()
    assert_close(torch.stack(torch.std_mean(added[alive], correction=0)), torch.tensor([2.0, 0]))


def test_the_offset_is_in_standard_deviations_and_decays_with_the_weight():
    reward = CuriosityReward(RND(7, 4), 4, normalise=True, decay_frames=24, offset=0.5)
    data = create_rollout()  # 12 frames, which halve the weight
    added = reward(reward.update(data))[REWARD] - data[REWARD]
    assert_close(torch.stack(torch.std_mean(added, correction=0)), torch.tensor([2.0, 1]))


def test_sharing_decay_and_a_team_reward():
    reward, data = CuriosityReward(RND(7, 4), 3, shared=True, decay_frames=36), create_rollout()
    team = data["next", "reward"] = torch.randn(2, 6, 1)
    own = data[REWARD].clone()
    for weight in (2, 1, 0, 0):
        out = reward(reward.update(data))
        assert_close(out[REWARD], own + weight * data[BONUS].mean(2, keepdim=True))
        assert_close(out["next", "reward"], team + weight * data[BONUS].mean(2))
    assert torch.equal(data[REWARD], own)
