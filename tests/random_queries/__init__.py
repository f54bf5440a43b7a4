"""Random schemas, rows and queries, checked against DuckDB after every step."""
