"""What users call: flows, their inputs and their views."""
