"""Bounds for noisy iterative learners, from summaries of their gradients."""
