"""What operators and connectors are written against: batches, types, time, errors and state."""
