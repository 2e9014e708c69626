# @package _global_
# More frames and more exploration on RWARE, for a higher final return.
defaults:
  - _self_
  - override /algorithm: mat
  - override /experiment: rware_long

# Each of our algorithms takes those of these options that it has.
preset:
  entropy_coef: 0.06
  lr_decay_share: 1
