# How far the probability ratio may move from 1
clip_epsilon: 0.2
# The weight of the entropy bonus at the start, and at the end of the run (null: the same)
entropy_coef: 0.02
final_entropy_coef: 0.005
# The weight of the value loss
critic_coef: 1.0
# GAE's lambda
lmbda: 0.9
# per_agent: from each agent's own reward and value. joint: from the team's means
advantage: per_agent
# Advantages are divided by their standard deviation, but by no less than this
min_advantage_std: 0.00001
# Whether the critic predicts returns scaled by their running moments
normalise_values: true
# Whether the networks see each feature standardised by its running moments
normalise_observations: true
# The last share of the run, over which the learning rate falls to 0 (0: constant)
lr_decay_share: 0.5
# The initial weight of the self-imitation loss (null: algorithm.bonus.imitation_coef, or none)
imitation_coef: null
# true: a learned model gives each sparse team reward to the agents that caused it
credit_assignment: null
# With credit_assignment: the agents that cause a termination lose this multiple of the team's value,
# and the others are bootstrapped (null: each agent loses its own value)
termination_cost: null
