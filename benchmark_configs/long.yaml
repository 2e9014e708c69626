# The highest returns that half an hour on one core gives.
algorithms: [{name: mat, label: mat long}]
tasks: [rware/tiny-4ag-hard, rware/tiny-4ag]
seeds: [11]
settings:
  preset: long
