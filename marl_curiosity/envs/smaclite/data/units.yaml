# The built-in units, with the keys of a unit file. The figures are those of SMAClite, which
# credits them to Liquipedia's StarCraft II tables.
marine:
  {hp: 45, armor: 0, size: 0.75, speed: 3.15, damage: 6, cooldown: 0.61, attack_range: 5,
   attributes: [light, biological], valid_targets: [ground, air]}
marauder:
  {hp: 125, armor: 1, size: 1.125, speed: 3.15, damage: 10, cooldown: 1.07, attack_range: 6,
   attributes: [armored, biological], valid_targets: [ground], bonuses: {armored: 10}}
medivac:
  {hp: 150, armor: 1, size: 1.5, speed: 3.5, damage: 0, cooldown: 0, attack_range: 4,
   attributes: [armored, mechanical], valid_targets: [ground], plane: air,
   combat_type: healing, targeter: heal, energy: 200, starting_energy: 50}
stalker:
  {hp: 80, shield: 80, armor: 1, size: 1.25, speed: 4.13, damage: 13, cooldown: 1.34,
   attack_range: 6, attributes: [armored, mechanical], valid_targets: [ground, air],
   bonuses: {armored: 5}}
zealot:
  {hp: 100, shield: 50, armor: 1, size: 1, speed: 3.15, damage: 8, attacks: 2, cooldown: 0.86,
   attack_range: melee, attributes: [light, biological], valid_targets: [ground]}
colossus:
  {hp: 200, shield: 150, armor: 1, size: 2, speed: 3.15, damage: 10, attacks: 2, cooldown: 1.07,
   attack_range: 7, attributes: [armored, mechanical, massive], valid_targets: [ground],
   bonuses: {light: 5}, targeter: laser_beam, targeter_kwargs: {width: 2.8, height: 0.3}}
zergling:
  {hp: 35, hp_regen: 0.38, armor: 0, size: 0.75, speed: 4.13, damage: 5, cooldown: 0.497,
   attack_range: melee, attributes: [light, biological], valid_targets: [ground]}
baneling:
  {hp: 30, hp_regen: 0.38, armor: 0, size: 0.75, speed: 3.15, damage: 80, cooldown: 1,
   attack_range: 0.25, attributes: [biological], valid_targets: [ground],
   targeter: kamikaze, targeter_kwargs: {radius: 2.2}}
spine_crawler:
  {hp: 300, hp_regen: 0.38, armor: 2, size: 1, speed: 0, damage: 25, cooldown: 1.32,
   attack_range: 7, minimum_scan_range: 10, attributes: [armored, biological, structure],
   valid_targets: [ground], bonuses: {armored: 5}}
