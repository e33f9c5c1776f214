"""Speed and accuracy beside peers. Run them with `python -m benchmarks`."""
