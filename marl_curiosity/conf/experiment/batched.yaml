# What the presets of all task families share: many environments, short rollouts, few epochs.
defaults:
  - local
  - _self_

lr: 0.002
adam_eps: 0.00001
adam_extra_kwargs: {fused: true}
clip_grad_val: 0.5

on_policy_n_envs_per_worker: 128
on_policy_collected_frames_per_batch: 8192
on_policy_n_minibatch_iters: 2
on_policy_minibatch_size: 1024

off_policy_n_envs_per_worker: 128
off_policy_collected_frames_per_batch: 8192
off_policy_n_optimizer_steps: 32
off_policy_train_batch_size: 256
off_policy_memory_size: 262_144
exploration_eps_init: 1.0
exploration_eps_end: 0.05

evaluation_interval: 262_144
evaluation_episodes: 128
