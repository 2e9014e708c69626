# BenchMARL's PPO algorithms, with the settings that the plain command gives them on RWARE.
algorithms: [mappo, ippo]
tasks: [rware/tiny-4ag]
seeds: [11]
