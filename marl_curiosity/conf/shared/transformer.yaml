# The network's width, its blocks (in the encoder and in the decoder), and attention heads
embed_dim: 64
n_blocks: 1
n_heads: 1
# Whether each agent sees its own index. If so, the weights fit one team size only
agent_ids: false
# fixed, or shuffled at every step
agent_order: fixed
# The indices of an agent's grid coordinates in its observation. With them, each agent also sees which
# cells within two moves have a team-mate (null: it does not)
position_features: null
