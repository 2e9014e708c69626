"""Hydra configuration, added to BenchMARL's."""
