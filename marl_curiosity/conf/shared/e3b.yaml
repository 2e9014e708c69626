advantage_floor: 0.0
feature_size: 32
# Each episode's covariance starts as this times the identity
ridge: 0.1
# Whether the observation after the action is scored. The authors score the one before it
scores_next_observation: false
