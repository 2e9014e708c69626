# By experiment preset and algorithm: values that replace the general defaults. They also apply with
# a bonus, which gets its entry under `bonuses`. Those of `model` and `critic_model` apply to layers/mlp only.
rware: &rware
  ippo: &benchmarl_ppo
    # These algorithms do not standardise advantages, so the entropy weight must be far below ours.
    algorithm: {entropy_coef: 0.0003, lmbda: 0.95}
    experiment: {lr: 0.001, on_policy_minibatch_size: 512}
    # With tanh they barely learn. They do not standardise the coordinates, which may saturate it.
    model: &relu_mlp {num_cells: [64, 64], activation_class: torch.nn.ReLU}
    critic_model: *relu_mlp
  mappo:
    <<: *benchmarl_ppo
    # A shared critic has one value for the team, whereas each robot has its own reward.
    algorithm: {entropy_coef: 0.0003, lmbda: 0.95, share_param_critic: false}
rware_sparse: *rware
rware_long: *rware
jumanji_rware: &jumanji_rware
  mappo_norm:
    # The reward is shared, and one robot's collision ends the episode for all.
    algorithm: &credit
      credit_assignment: true
      termination_cost: 0.4
      entropy_coef: 0.035
      final_entropy_coef: 0.002
      lr_decay_share: 1
    experiment: &jumanji_experiment {lr: 0.003}
    bonuses: &jumanji_bonuses
      # A bonus that lasts makes robots return their first shelf, and its offset makes them avoid
      # collisions before any reward.
      novelty: {weight: 0.005, decay_rewards: 20_000, offset: 0.3}
  mat:
    # Most collisions are between robots that start two cells apart, and so do not see each other.
    algorithm: {<<: *credit, position_features: [0, 1], embed_dim: 32}
    experiment: *jumanji_experiment
    bonuses: *jumanji_bonuses
jumanji_rware_2ag: *jumanji_rware
smaclite_hard:
  mappo_norm: &smaclite_mlp
    algorithm: &hard_maps {entropy_coef: 0.01, final_entropy_coef: 0.001}
    experiment: &smaclite_experiment {lr: 0.002}
    model: *relu_mlp
    critic_model: *relu_mlp
  mat:
    algorithm: {<<: *hard_maps, embed_dim: 32}
    experiment: *smaclite_experiment
smaclite_2s_vs_1sc:
  # With a lower entropy weight, tuning runs stayed at half of the return, with no win.
  mappo_norm:
    <<: *smaclite_mlp
    algorithm: {entropy_coef: 0.2, final_entropy_coef: 0.001, lmbda: 0.95}
  mat:
    algorithm: {entropy_coef: 0.1, final_entropy_coef: 0.001, lmbda: 0.95, embed_dim: 32}
    experiment: *smaclite_experiment
smaclite_3s_vs_5z:
  mappo_norm:
    <<: *smaclite_mlp
    algorithm: &kiting {<<: *hard_maps, lmbda: 0.95}
  mat:
    algorithm: *kiting
