"""What a request costs. The method is in docs/benchmarks.md."""
