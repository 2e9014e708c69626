# BenchMARL's top-level config, starting from a preset that logs to files only.
defaults:
  - experiment: local
  - algorithm: ???
  - task: ???
  - model: layers/mlp
  - model@critic_model: layers/mlp
  # From shared/tuned.yaml.
  - optional tuned: ${experiment}/${algorithm}
  - optional tuned_model: ${experiment}/${algorithm}/${model}
  - optional tuned_critic_model: ${experiment}/${algorithm}/${model@critic_model}
  - _self_

seed: 0
# Other tasks of the task's family, on which the policy is evaluated but not trained
evaluation_tasks: []
# With task=[a,b,...]: whether observations end in the one-hot index of their task
task_token: false
# The name of the run's row in a leaderboard (null: the algorithm's name and options)
label: null
# Another run's directory, whose weights this run starts with
start_from: null
# The time between checkpoints (null: only those that experiment.checkpoint_* ask for)
checkpoint_minutes: 1.0
# The number of processes that share this run's environments and minibatches
ranks: 1
# A Weights & Biases project to log to
wandb: null
