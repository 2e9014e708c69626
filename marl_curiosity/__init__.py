"""The Multi-Agent Transformer and multi-agent curiosity for TorchRL and BenchMARL."""
