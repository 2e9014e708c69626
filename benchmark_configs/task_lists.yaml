# One policy on three warehouses, and on two that it has not seen. novelty.yaml has the other specialist.
algorithms: [mat]
tasks:
  - &list
    name: [rware/tiny-2ag, rware/small-5ag, rware/large-6ag]
    evaluation_tasks: [rware/medium-4ag, rware/tiny-4ag-hard]
seeds: [11]
settings:
  experiment.evaluation_interval: 1_048_576
also:
  - algorithms: [mat]
    tasks: [rware/medium-4ag, {<<: *list, label: with_token, task_token: true}]
