algorithms: [mat, mappo_norm, mappo, ippo]
tasks: [vmas/balance, vmas/navigation, vmas/sampling]
seeds: [1, 2, 3]
