# When does learning start, with and without a bonus? The settings were chosen on seeds from 100 up.
algorithms:
  - {name: mat, label: no bonus}
  - {name: mat_novelty, label: novelty}
  # With novelty's imitation and shared noise, so that only the bonus differs.
  - {name: mat_icm, label: ICM, algorithm.bonus: &additions {imitation_coef: 0.3, shared_noise: 1.0}}
  - {name: mat_rnd, label: RND, algorithm.bonus: *additions}
  - {name: mat_e3b, label: E3B, algorithm.bonus: *additions}
tasks:
  - {name: rware/tiny-2ag-hard, experiment.max_n_frames: 524_288}
  - {name: rware/medium-2ag-hard, experiment.max_n_frames: 786_432}
  - {name: lbf/2s-11x11-3p-2f-coop, experiment.max_n_frames: 524_288}
seeds: [11, 12, 13]
settings:
  # No schedules, so that the frames to a given return do not depend on the budget.
  algorithm: {lr_decay_share: 0, final_entropy_coef: null}
  experiment:
    on_policy_collected_frames_per_batch: 4096
    on_policy_minibatch_size: 512
    evaluation_interval: 65_536
    evaluation_episodes: 64
also:
  - algorithms: &novelty [{name: mat_novelty, label: novelty}]
    tasks: [{name: rware/medium-2ag-hard, experiment.max_n_frames: 786_432}]
    seeds: [14, 15]
  - algorithms: *novelty
    tasks:
      - {name: rware/large-4ag-hard, experiment.max_n_frames: 458_752}
      - {name: rware/large-2ag-hard, experiment.max_n_frames: 786_432}
    seeds: [11, 12, 13, 14, 15]
  # Ablations.
  - algorithms:
      - {name: mat_novelty, label: novelty without imitation, algorithm.bonus.imitation_coef: 0}
      - {name: mat_novelty, label: novelty without shared noise, algorithm.bonus.shared_noise: 0}
    tasks: [{name: lbf/2s-11x11-3p-2f-coop, experiment.max_n_frames: 524_288}]
