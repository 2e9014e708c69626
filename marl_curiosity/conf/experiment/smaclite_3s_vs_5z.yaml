# For every algorithm on SMAClite's 3s_vs_5z, where the units must learn to kite.
defaults:
  - smaclite
  - _self_

max_n_frames: 8_388_608
evaluation_interval: 524_288
