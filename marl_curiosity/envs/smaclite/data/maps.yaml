# The built-in maps, after the scenarios of SMAC (Samvelyan et al. 2019).
# groups: side, x, y and units, in the order that fixes the units' ids.
# shields: the sides whose features include a shield. types: the order of the type one-hot.
2s_vs_1sc:
  groups:
    - [enemy, 13.92, 20.04, {spine_crawler: 1}]
    - [ally, 11.12, 10.34, {stalker: 1}]
    - [ally, 16.98, 10.37, {stalker: 1}]
  attack_point: [13.92, 20.04]
  terrain: pentagon
  shields: [ally]
3s_vs_5z:
  groups: [[ally, 9, 16, {stalker: 3}], [enemy, 23, 16, {zealot: 5}]]
  terrain: all_green
  shields: [ally, enemy]
2s3z:
  groups: [[ally, 9, 16, {stalker: 2, zealot: 3}], [enemy, 23, 16, {stalker: 2, zealot: 3}]]
  shields: [ally, enemy]
  types: [stalker, zealot]
3s5z:
  groups: [[ally, 9, 16, {stalker: 3, zealot: 5}], [enemy, 23, 16, {stalker: 3, zealot: 5}]]
  shields: [ally, enemy]
  types: [stalker, zealot]
3s5z_vs_3s6z:
  groups: [[ally, 9, 16, {stalker: 3, zealot: 5}], [enemy, 23, 16, {stalker: 3, zealot: 6}]]
  shields: [ally, enemy]
  types: [stalker, zealot]
mmm:
  groups:
    - [ally, 9, 16, {medivac: 1, marine: 7, marauder: 2}]
    - [enemy, 23, 16, {medivac: 1, marine: 7, marauder: 2}]
  types: [marauder, marine, medivac]
mmm2:
  groups:
    - [ally, 9, 16, {medivac: 1, marine: 7, marauder: 2}]
    - [enemy, 23, 16, {medivac: 1, marine: 8, marauder: 3}]
  types: [marauder, marine, medivac]
10m_vs_11m:
  groups: [[ally, 9, 16, {marine: 10}], [enemy, 23, 16, {marine: 11}]]
27m_vs_30m:
  groups: [[ally, 9, 16, {marine: 27}], [enemy, 23, 16, {marine: 30}]]
corridor:
  groups: [[enemy, 27.91, 28.24, {zergling: 24}], [ally, 19.04, 19.12, {zealot: 6}]]
  attack_point: [4.47, 4.33]
  terrain: corridor
  shields: [ally]
bane_vs_bane:
  groups:
    - [enemy, 16, 24, {baneling: 4}]
    - [enemy, 16, 21, {zergling: 20}]
    - [ally, 16, 11, {zergling: 20}]
    - [ally, 16, 8, {baneling: 4}]
  attack_point: [16, 8]
  terrain: octagon
  types: [baneling, zergling]
2c_vs_64zg:
  groups: [[ally, 16, 16, {colossus: 2}], [enemy, 16, 9, {zergling: 64}]]
  attack_point: [16, 16]
  terrain: ravine
  shields: [ally]
