# The four methods of Williams et al. 2024 with that paper's own settings.
algorithms: [mat, mat_icm, mappo_norm, mappo_norm_icm]
tasks: [rware/tiny-4ag-hard]
seeds: [1]
settings:
  preset: paper
  experiment.max_n_frames: 1_080_000
