"""The meta Gibbs algorithm of Bu et al. 2023: exact models, bounds and simulation."""
