"""The operators, one to a file. Each is synchronous, does no I/O, and imports only the core."""
