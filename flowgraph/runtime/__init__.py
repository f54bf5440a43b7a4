"""Running a graph: a task for each operator, bounded channels between them, numbered steps."""
