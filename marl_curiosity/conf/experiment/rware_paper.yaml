# Part of +preset=paper. Each of the paper's 36 ranks is one environment, and gives 500 frames to
# every gradient step.
defaults:
  - rware
  - _self_

lr: 0.002
gamma: 0.99
clip_grad_val: 0.5
on_policy_n_envs_per_worker: 36
on_policy_collected_frames_per_batch: 18_000
on_policy_minibatch_size: 18_000
on_policy_n_minibatch_iters: 10
max_n_frames: 3_600_000
evaluation_interval: 180_000
