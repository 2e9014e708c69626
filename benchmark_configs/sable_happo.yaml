# At the default settings, on one task of each family.
algorithms: [sable, happo]
tasks: [rware/tiny-4ag-hard, {name: smaclite/2s3z, experiment.max_n_frames: 1e6}, vmas/balance]
seeds: [11]
