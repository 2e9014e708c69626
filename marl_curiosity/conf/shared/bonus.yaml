# The factor on the bonus. With normalise, its standard deviation in units of reward
weight: 0.001
# Whether the bonus is standardised by its running moments
normalise: true
# Added to the bonus before the weight is applied. If positive, ending an episode costs bonus (null: 0)
offset: null
# The weight falls linearly to 0 over this many frames (null: never)
decay_frames: null
# It also falls linearly to 0 over this many frames with a reward (null: never)
decay_rewards: 5000
# Whether every agent gets the team's mean bonus in place of its own
shared: false
# Our PPO algorithms divide advantages by no less than this many of the bonus's standard deviations.
# Before the first extrinsic reward, normalisation would scale the bonus up to the full objective
advantage_floor: 100.0
# The self-imitation that our PPO algorithms add, unless algorithm.imitation_coef is set (null: none)
imitation_coef: null
# The fraction of training environments whose agents sample with the same random numbers, in our PPO
# algorithms except HAPPO. It decays with the weight (null: none)
shared_noise: null
