import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_curiosity.envs import JumanjiRwareEnv
from marl_curiosity.errors import SettingError
from marl_curiosity.modules import InputScaler, MATPolicy, MultiAgentTransformer, NeighbourEncoder
from tests.modules.test_mat import perturb_weights


@given(st.integers(0, 1000), st.integers(1, 3), st.integers(1, 3))
def test_features_equal_a_search_over_all_pairs(seed, n_coordinates, radius):
    torch.manual_seed(seed)
    observation, alive = torch.randint(-2, 3, (2, 6, 4)).float() + 5000, torch.rand(2, 6) < 0.8
    indices = [3, 0, 1][:n_coordinates]
    cells = itertools.product(range(-radius, radius + 1), repeat=n_coordinates)
    offsets = [cell for cell in cells if 0 < sum(map(abs, cell)) <= radius]
    expected = torch.zeros(2, 6, len(offsets))
    for frame, agent, other in itertools.product(range(2), range(6), range(6)):
        offset = tuple((observation[frame, other] - observation[frame, agent])[indices].tolist())
        if alive[frame, other] and offset in offsets:
            expected[frame, agent, offsets.index(offset)] = 5
    assert torch.equal(NeighbourEncoder(indices, radius)(observation, alive), expected)


@pytest.mark.parametrize("indices", [[], [0, 0], [-1], [0, 1, 2, 3]])
def test_invalid_indices_are_refused(indices):
    with pytest.raises(SettingError, match="position_features"):
        NeighbourEncoder(indices)


def test_the_policy_encodes_raw_positions_in_acting_and_in_training():
    encoder, scaler = NeighbourEncoder([0, 1]), InputScaler({("agents", "observation"): (66,)})
    network = perturb_weights(MultiAgentTransformer(66 + encoder.output_size, 5, embed_dim=16))
    policy = MATPolicy(network, scaler=scaler, neighbour_encoder=encoder)
    env = JumanjiRwareEnv("tiny-4ag", num_envs=32, seed=0)
    scaler.calibrate(env.reset())
    team = (step := policy(env.reset()))["agents"]
    assert "neighbours" not in team

    neighbours = encoder(team["observation"])
    assert neighbours.any()
    inputs = torch.cat([scaler.acting[0].normalise(team["observation"]), neighbours], -1)
    expected = network(inputs, team["action"], team["action_mask"]).log_prob
    torch.testing.assert_close(team["log_prob"], expected)
    torch.testing.assert_close(policy.evaluate(step, ("agents", "action")).log_prob, expected)
