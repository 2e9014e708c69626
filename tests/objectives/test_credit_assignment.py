"""`CreditAssignment`, its loss, and the terminal values of `TeamGAE`."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tensordict import TensorDict
from torch.testing import assert_close

from marl_curiosity.modules import CreditAssignment
from marl_curiosity.modules.credit_assignment import compute_shares
from marl_curiosity.objectives import CreditAssignmentLoss
from marl_curiosity.objectives.gae import compute_terminal_values
from tests.modules.test_mat import perturb_weights
from tests.objectives.test_ppo import create_random_rollout, make_loss

SHAPE = 16, 64, 4


def create_rollout():
    """Feature 0 with action 1 gives the team a reward, and feature 1 with action 2 terminates."""
    observation, action = (torch.rand(*SHAPE, 6) < 0.05).float(), torch.randint(3, SHAPE)
    causes = (observation[..., :2] > 0) & (action[..., None] == torch.tensor([1, 2]))
    reward, terminated = causes.any(-2, keepdim=True).split(1, -1)
    following = {"observation": torch.rand(*SHAPE, 6), "reward": reward.expand(*SHAPE, 1).float()}
    entries = {
        "agents": TensorDict({"observation": observation, "action": action}, SHAPE),
        "next": {"agents": TensorDict(following, SHAPE), "terminated": terminated.squeeze(-1)},
    }
    return TensorDict(entries, SHAPE[:2]), causes


def test_shares_have_known_values():
    odds = torch.tensor([[6.0, 3, 0.5, 0.5], [1, 1, 1, 0], [0, 0, 0, 0]])
    expected = torch.tensor([[8 / 3, 4 / 3, 0, 0], [1, 1, 1, 0], [0, 0, 0, 0]])
    assert_close(compute_shares(odds.log()[..., None])[..., 0], expected)


def test_team_labels_identify_the_agent_that_caused_each_event():
    torch.manual_seed(0)
    module = CreditAssignment(observation_size=6, n_actions=3)
    loss, optimiser = CreditAssignmentLoss(module), torch.optim.Adam(module.parameters(), 0.002)

    def compute_correct_fractions():
        rollout, causes = create_rollout()
        team = module(rollout)["next", "agents"]
        credit = torch.cat([team["reward"], team["termination_share"]], -1)
        credit = credit * causes.any(-2, keepdim=True)
        return (credit * causes).sum((0, 1, 2)) / credit.sum((0, 1, 2))

    assert compute_correct_fractions().max() < 0.6
    for _ in range(150):
        optimiser.zero_grad()
        frames = loss.label_frames(create_rollout()[0])
        loss(loss.sample_frames(frames, 64))["loss_credit"].backward()
        optimiser.step()
    assert compute_correct_fractions().min() > 0.95


@given(st.integers(0, 1000))
def test_the_living_agents_keep_their_mean_reward_and_their_own_bonus(seed):
    torch.manual_seed(seed)
    module, (rollout, _) = perturb_weights(CreditAssignment(6, 3)), create_rollout()
    alive = rollout["agents", "mask"] = torch.rand(*SHAPE, 1) < 0.6
    extrinsic = rollout["next", "agents", "reward"] - 0.1  # with a cost for each step
    bonus = torch.randn_like(extrinsic)
    rollout["next", "agents"].update({"extrinsic_reward": extrinsic, "reward": extrinsic + bonus})
    team = module(rollout)["next", "agents"]
    assigned, is_event = team["extrinsic_reward"], extrinsic > 0
    assert_close((assigned * alive).sum(-2), (extrinsic * alive).sum(-2))
    assert_close(team["reward"], assigned + bonus)
    assert torch.equal(assigned[~is_event], extrinsic[~is_event])
    assert not assigned[is_event & ~alive].any()
    assert rollout["next", "agents", "extrinsic_reward"] is extrinsic

    loss = CreditAssignmentLoss(module)  # some frames have no living agent
    loss(loss.label_frames(rollout))["loss_credit"].backward()
    assert all(x.grad.isfinite().all() for x in module.parameters())


@pytest.mark.parametrize(
    ("value", "cost", "expected"),
    [([1, 2, 3], 1, [1, 2, -3]), ([1, 2, 3], 0.5, [1, 2, 0]), ([-1, -2, -3], 1, [1, 0, -1])],
)
def test_the_agent_that_terminates_loses_the_teams_value(value, cost, expected):
    value, share = torch.tensor([value, [0, 0, 3.0]])[..., None]
    assert compute_terminal_values(value, share, None, cost)[:, 0].tolist() == expected


@given(st.integers(0, 1000))
def test_a_termination_cost_of_1_changes_own_advantages_but_not_the_teams(seed):
    torch.manual_seed(seed)
    loss = make_loss(normalise_values=False)
    rollout = create_random_rollout(loss.policy)
    rollout["next", "terminated"][0, 2] = rollout["next", "done"][0, 2] = True
    shares = compute_shares(torch.randn(*rollout["agents"].shape, 1))
    rollout["next", "agents", "termination_share"] = shares
    advantages = []
    for cost in (None, 1):
        loss.make_value_estimator(standardise=False, termination_cost=cost)
        advantages.append(loss.value_estimator(rollout.clone())["agents", "advantage"])
    assert not torch.allclose(*advantages)
    assert_close(*(x.mean(-2) for x in advantages))


def test_a_bystander_who_sees_the_cause_gets_no_credit():
    """Feature 2 marks a bystander: in half of the rewarded frames, and never without a reward."""

    def create_rollout_with_bystanders():
        rollout, causes = create_rollout()
        is_bystander = causes[..., 0].roll(1, -1) & (torch.rand(SHAPE) < 0.5)
        rollout["agents", "observation"][..., 2] = is_bystander
        rollout["next", "agents", "observation"][..., 2] = is_bystander
        return rollout, is_bystander & ~causes[..., 0]

    torch.manual_seed(0)
    module = CreditAssignment(observation_size=6, n_actions=3)
    loss, optimiser = CreditAssignmentLoss(module), torch.optim.Adam(module.parameters(), 0.002)
    for _ in range(200):
        optimiser.zero_grad()
        frames = loss.label_frames(create_rollout_with_bystanders()[0])
        loss(loss.sample_frames(frames, 64))["loss_credit"].backward()
        optimiser.step()
    rollout, is_bystander = create_rollout_with_bystanders()
    assert module(rollout)["next", "agents", "reward"][is_bystander].mean() < 0.2  # of 4
