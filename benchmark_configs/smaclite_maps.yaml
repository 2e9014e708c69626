# All built-in maps, at the default settings except for the frame budgets and one time limit.
algorithms: [mat, mappo_norm]
tasks:
  - smaclite/2s_vs_1sc
  - {name: smaclite/3s_vs_5z, task.max_steps: 250}
seeds: [11]
also:
  - tasks:
      - smaclite/2s3z
      - smaclite/3s5z
      - smaclite/mmm
      - smaclite/3s5z_vs_3s6z
      - smaclite/mmm2
      - smaclite/10m_vs_11m
      - smaclite/27m_vs_30m
      - smaclite/corridor
      - smaclite/bane_vs_bane
      - smaclite/2c_vs_64zg
      - smaclite/random_5_vs_5
      - smaclite/random_10_vs_10
    settings: {experiment.max_n_frames: 1e6}
  - tasks: [smaclite/random_20_vs_20]
    settings: {experiment.max_n_frames: 524_288}
