# native, or upstream for the rware package itself
backend: native
# A layout file, in place of the size in the task's name
layout: null
# null: as the task's name says
n_agents: null
n_requests: null
# How many cells a robot sees in each direction
sensor_range: 1
# individual, global or two_stage
reward_type: individual
max_steps: 500
