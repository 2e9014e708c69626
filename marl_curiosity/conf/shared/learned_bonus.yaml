# The width of the networks' two hidden layers, and of their output features
hidden_size: 64
feature_size: 64
# Whether the networks' inputs are standardised by their running moments
normalise_observations: true
# The gradient steps after each collected batch, the frames in each step, and the learning rate
n_updates: 2
minibatch_size: 512
lr: 0.001
