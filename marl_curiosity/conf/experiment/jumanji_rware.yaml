# For every algorithm on the warehouse with Jumanji's rules.
defaults:
  - rware
  - _self_

max_n_frames: 4_718_592
evaluation_interval: 524_288
