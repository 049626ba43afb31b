"""Speed and memory. `python -m benchmarks` runs them all, and `python -m benchmarks TOPIC` one."""
