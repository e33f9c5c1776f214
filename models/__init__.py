"""Worked studies: the data, graph and model of each. Tutorials, tests and benchmarks use them."""
