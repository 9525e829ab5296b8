"""Speed beside peers, learning runs, and memory. Run each with `python -m benchmarks.<name>`."""
