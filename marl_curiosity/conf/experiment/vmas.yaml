# For every algorithm on VMAS.
defaults:
  - batched
  - _self_

max_n_frames: 999_424
lr: 0.001
on_policy_n_envs_per_worker: 512
off_policy_n_envs_per_worker: 512
on_policy_n_minibatch_iters: 3
evaluation_interval: 131_072
