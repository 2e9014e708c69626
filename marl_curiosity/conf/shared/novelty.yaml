# The bonus is the whole objective until rewards arrive.
advantage_floor: 0.0
imitation_coef: 0.3
shared_noise: 1.0
