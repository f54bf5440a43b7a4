"""The containers that operators keep their state in: NumPy and Arrow columns, no object a row."""
