"""Choices that depend on the data: the order of joins, and which side of each is resident."""
