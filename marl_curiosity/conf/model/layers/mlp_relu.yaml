# BenchMARL's two layers of 256, with ReLU in place of tanh.
name: mlp
num_cells: [256, 256]
layer_class: torch.nn.Linear
activation_class: torch.nn.ReLU
activation_kwargs: null
norm_class: null
norm_kwargs: null
num_feature_dims: 1
