# For every algorithm on SMAClite's 2s_vs_1sc, which takes longer to explore.
defaults:
  - smaclite
  - _self_

max_n_frames: 3_145_728
evaluation_interval: 262_144
