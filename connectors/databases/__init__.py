"""Tables in PostgreSQL and SQLite: kept equal to a view, or read as a source."""
