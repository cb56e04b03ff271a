"""Benchmarks, load tests and a local fleet. Run them through the Makefile."""
