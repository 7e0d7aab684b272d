"""Exact, fast Tweedie and count likelihoods for Pyro and PyTorch."""
