# For every algorithm on pettingzoo/custom, whose copies are stepped one by one in Python.
defaults:
  - batched
  - _self_

max_n_frames: 499_712
lr: 0.001
on_policy_n_envs_per_worker: 32
on_policy_collected_frames_per_batch: 2048
on_policy_n_minibatch_iters: 4
on_policy_minibatch_size: 512
off_policy_n_envs_per_worker: 32
off_policy_collected_frames_per_batch: 2048
off_policy_memory_size: 131_072
evaluation_interval: 32_768
evaluation_episodes: 32
