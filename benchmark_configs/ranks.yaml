# Do two ranks reach the final return of one?
algorithms: [{name: mappo_norm, label: 1 rank}, {name: mappo_norm, label: 2 ranks, ranks: 2}]
tasks: [rware/tiny-4ag]
seeds: [11, 12, 13]
settings:
  model.num_cells: [64, 64]
  critic_model.num_cells: [64, 64]
  experiment.max_n_frames: 1_572_864
