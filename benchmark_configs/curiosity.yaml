# A very sparse task, on which a bonus helps. The second method is the control: a similar advantage
# floor, and no bonus. The settings were chosen on seeds 100 to 102.
algorithms:
  - mappo_norm
  - {name: mappo_norm, label: floor, algorithm.min_advantage_std: 0.005}
  - name: mappo_norm_icm
    algorithm.bonus: {n_updates: 16, decay_rewards: null}
tasks: [rware/large-5ag-hard]
seeds: [21, 22, 23, 24, 25]
settings:
  model.num_cells: [64, 64]
  critic_model.num_cells: [64, 64]
  # No schedules, so that the frames to a given return do not depend on the budget.
  algorithm: {lr_decay_share: 0, final_entropy_coef: null}
  experiment:
    max_n_frames: 3_670_016
    on_policy_collected_frames_per_batch: 8192
    on_policy_minibatch_size: 1024
    evaluation_interval: 65_536
    evaluation_episodes: 32
