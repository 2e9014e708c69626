"""Train MAT on RWARE in a plain TorchRL loop, without BenchMARL.

python examples/torchrl_mat.py --frames 1000000
"""

import argparse

import torch
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer, SamplerWithoutReplacement

from marl_curiosity.envs import RwareEnv
from marl_curiosity.modules import MATPolicy, MultiAgentTransformer
from marl_curiosity.objectives import MATLoss

FRAMES_PER_BATCH = 8192


def train(task: str, frames: int, seed: int) -> float:
    """Returns the deliveries in an episode of the trained policy."""
    torch.manual_seed(seed)
    env = RwareEnv(task, num_envs=128, seed=seed)
    env.stagger = True
    network = MultiAgentTransformer(
        observation_size=env.observation_spec["agents", "observation"].shape[-1],
        n_actions=env.full_action_spec["agents", "action"].n,
    )
    policy = MATPolicy(network)
    loss = MATLoss(policy, entropy_coeff=0.01)
    loss.make_value_estimator(gamma=0.99, lmbda=0.95)
    optimiser = torch.optim.Adam(loss.parameters(), lr=1e-3, eps=1e-5, fused=True)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(FRAMES_PER_BATCH),
        sampler=SamplerWithoutReplacement(),
        batch_size=1024,
    )

    total = -(-frames // FRAMES_PER_BATCH) * FRAMES_PER_BATCH
    for rollout in Collector(env, policy, frames_per_batch=FRAMES_PER_BATCH, total_frames=total):
        loss.value_estimator(rollout)
        buffer.extend(rollout.select("agents").reshape(-1))
        for _ in range(2):
            for minibatch in buffer:
                out = loss(minibatch)
                (out["loss_objective"] + out["loss_critic"] + out["loss_entropy"]).backward()
                torch.nn.utils.clip_grad_norm_(loss.parameters(), 0.5)
                optimiser.step()
                optimiser.zero_grad()

    episodes = RwareEnv(task, num_envs=32, seed=seed + 1).rollout(500, policy)
    return episodes["next", "team_return"][:, -1].mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", default="tiny-4ag-hard")
    parser.add_argument("--frames", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    print(f"team return: {train(**vars(parser.parse_args())):.1f}")
