# For every algorithm on Jumanji's tasks with two robots.
defaults:
  - jumanji_rware
  - _self_

# As many agent steps as four robots get.
max_n_frames: 9_437_184
evaluation_interval: 1_048_576
