# The transformers other than MAT, each beside its baseline.
algorithms:
  - {name: qmix, model: layers/drqn}
  - {name: transmix, model: layers/drqn}
  - {name: transmix, algorithm.monotonic: true, algorithm.n_heads: 1}
tasks: [smaclite/2s3z]
seeds: [11]
settings:
  model: layers/mlp_relu
  experiment: {max_n_frames: 1e6, polyak_tau: 0.1, exploration_anneal_frames: 65_536}
also:
  - algorithms:
      - {name: mappo_norm, model: layers/atm}
      - {name: mappo_norm, model: layers/updet}
    settings: &short
      experiment: {max_n_frames: 262_144, evaluation_interval: 32_768}
  - algorithms:
      - mappo_norm
      - {name: mappo_norm, model: layers/gtrxl}
      - {name: mappo_norm, model: layers/atm_compact}
      - {name: mappo_norm, model: layers/updet_compact}
    seeds: [1, 2, 3]
    settings: *short
