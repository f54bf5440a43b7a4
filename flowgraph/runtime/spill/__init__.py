"""State past the memory budget: wrappers that keep any operator's share of it on disk."""
