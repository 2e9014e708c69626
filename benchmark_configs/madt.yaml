# Offline, then online, against online alone, for both variants. First record the data:
#   marl-curiosity train algorithm=mat task=rware/tiny-4ag-hard seed=11 hydra.run.dir=outputs/expert
#   marl-curiosity record outputs/expert --episodes 256 --out datasets/expert
# The published rows of the sliding variant used data from a `mat` run with seed=1.
algorithms:
  - {name: madt, label: madt_expert_data, algorithm.dataset: datasets/expert}
  - madt
tasks: [rware/tiny-4ag-hard]
seeds: [11]
settings:
  experiment: {max_n_frames: 262_144, evaluation_interval: 65_536}
also:
  - algorithms:
      - {name: madt, label: sliding_pretrained, preset: madt_sliding, algorithm.dataset: datasets/expert}
      - {name: madt, label: sliding, preset: madt_sliding}
    seeds: [1, 2, 3]
