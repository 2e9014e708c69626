weight: 0.0001
advantage_floor: 50.0
n_updates: 8
# The bonus is eta / 2 times the forward model's squared error
eta: 0.001
# The forward loss's share of the loss, and whether it trains the features too
forward_weight: 0.2
forward_trains_features: true
