# central: an agent's own observation with the global state, or else with all observations
# local: its own observation alone
critic: central
