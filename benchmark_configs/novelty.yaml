# Final scores with the novelty bonus, at the default settings.
algorithms: [mat_novelty, mappo_norm_novelty]
tasks: [lbf/2s-11x11-3p-2f-coop]
seeds: [11, 12, 13]
also:
  - algorithms: [mat_novelty]
    tasks:
      - name: lbf/2s-11x11-3p-2f-coop
        label: 2s-11x11-3p-2f-coop-10M
        experiment: {max_n_frames: 9_961_472, evaluation_interval: 524_288}
  - algorithms: [mat_novelty]
    tasks: [lbf/2s-9x9-3p-2f-coop, lbf/4s-11x11-3p-2f-coop, lbf/7s-20x20-5p-3f-coop]
    seeds: [11]
  - algorithms: [mat_novelty]
    tasks: [rware/medium-2ag-hard, rware/large-4ag-hard, rware/large-2ag-hard]
    seeds: [11, 12, 13, 14, 15]
  # Tasks that need no bonus.
  - algorithms: [mat, mat_novelty]
    tasks: [rware/tiny-4ag-hard, {name: smaclite/2s3z, experiment.max_n_frames: 1e6}, vmas/balance]
    seeds: [11]
