"""flowgraph beside its peers. The method is in docs/benchmarks.md."""
