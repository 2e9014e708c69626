# Part of +preset=long.
defaults:
  - rware
  - _self_

max_n_frames: 18_874_368
evaluation_interval: 1_048_576

# Late in a run, the noise of the updates limits the return.
on_policy_collected_frames_per_batch: 16_384
on_policy_minibatch_size: 2048
