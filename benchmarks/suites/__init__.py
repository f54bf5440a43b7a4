"""A module a suite, found by its name. Each has `run(bench: Bench) -> None`."""
