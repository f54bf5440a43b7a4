"""Nexmark, an online auction: its data and its queries q0 to q22."""
