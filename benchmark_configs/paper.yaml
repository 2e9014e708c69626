# The grid of Williams et al. 2024, with our default PPO settings. Five to ten core-hours.
algorithms:
  - mat
  - name: mat_icm
    algorithm.bonus: &weak_icm
      {advantage_floor: 100, n_updates: 4, decay_frames: 1_000_000, decay_rewards: null}
  - mappo_norm
  - {name: mappo_norm_icm, algorithm.bonus: *weak_icm}
tasks:
  - rware/tiny-4ag-hard
  - rware/small-4ag-hard
  # Two agents find their first reward late.
  - {name: rware/small-2ag-hard, experiment.max_n_frames: 4_194_304}
  - {name: rware/tiny-2ag-hard, experiment.max_n_frames: 4_194_304}
  - {name: rware/tiny-4ag-easy, experiment.max_n_frames: 2_097_152}
  - {name: rware/small-4ag-easy, experiment.max_n_frames: 2_097_152}
  - {name: rware/tiny-2ag-easy, experiment.max_n_frames: 4_194_304}
  - {name: rware/small-2ag-easy, experiment.max_n_frames: 4_194_304}
seeds: [1, 2, 3, 4, 5]
also:
  - algorithms: [mappo, ippo, qmix]
    tasks: [rware/tiny-4ag-hard]
