"""PPO's backward pass runs in the same program as its forward pass."""

import pytest
import torch
from tensordict import TensorDict
from torchrl.data import Bounded, Categorical, Unbounded

from marl_curiosity.kernels.compiled.program import Program
from marl_curiosity.modules import MATPolicy, MLPPolicy, MultiAgentTransformer, plain_pytorch
from marl_curiosity.objectives import TeamPPOLoss


@pytest.mark.parametrize("is_mat", [True, False])
@pytest.mark.parametrize("spec", [Categorical(3, (4,)), Unbounded((4, 3)), Bounded(-1, 2, (4, 3))])
def test_one_program_gives_the_gradient_of_plain_pytorch(spec, is_mat, monkeypatch):
    if is_mat:
        network = MultiAgentTransformer(7, 3, continuous=spec.dtype.is_floating_point)
        policy = MATPolicy(network, action_spec=spec)
    else:
        policy = MLPPolicy(7, action_spec=spec)
    team = {name: torch.randn(64, 4, 1) for name in ("advantage", "value_target")}
    team = TensorDict(team | {"observation": torch.randn(64, 4, 7)}, [64, 4])
    batch = policy(TensorDict({"agents": team}, [64]))
    parameters, loss = list(policy.parameters()), TeamPPOLoss(policy)
    for parameter in parameters:
        parameter.data += 0.06 * torch.randn_like(parameter)

    def compute_gradients():
        outputs = loss(batch)
        assert 0 < outputs["clip_fraction"] < 1
        total = sum(x for name, x in outputs.items() if name.startswith("loss_"))
        return total, torch.autograd.grad(total, parameters)

    with plain_pytorch():
        expected = compute_gradients()
    programs, run_jobs = [], Program.run_jobs
    monkeypatch.setattr(Program, "run_jobs", lambda self: programs.append(self) or run_jobs(self))
    torch.testing.assert_close(compute_gradients(), expected, atol=1e-5, rtol=1e-4)
    assert len(programs) == 1
