"""Families that resample training rows near the given values: "empirical" and "tree"."""
