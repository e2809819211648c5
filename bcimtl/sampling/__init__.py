"""Batched HMC with Gibbs updates. Tensors lead with (n_fits, n_chains)."""
