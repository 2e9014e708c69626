# For every algorithm on SMAClite's hard and random maps. It selects entries of shared/tuned.yaml.
defaults:
  - smaclite
  - _self_
