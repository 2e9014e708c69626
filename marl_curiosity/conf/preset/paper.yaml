# @package _global_
# The settings of Williams et al. 2024. docs/paper.md lists what we had to assume.
defaults:
  - _self_
  - override /algorithm: mat
  - override /experiment: rware_paper
  - override /model: layers/mlp_relu
  - override /model@critic_model: layers/mlp_relu

# Each of our algorithms takes those of these options that it has.
preset:
  clip_epsilon: 0.2
  entropy_coef: 0.01
  final_entropy_coef: null
  lmbda: 0.95
  lr_decay_share: 0
  normalise_observations: false
  embed_dim: 128
  n_blocks: 2
  n_heads: 1
  critic: local
  icm:
    weight: 0.001
    eta: 0.01
    normalise: false
    normalise_observations: false
    decay_frames: null
    decay_rewards: null
    advantage_floor: 0
    hidden_size: 64
    feature_size: 64
    forward_weight: 0.2
    forward_trains_features: true
    lr: 0.0001
    n_updates: 10
    minibatch_size: 18_000
