"""Flows, views and maps as they change: in notebooks, and on a page."""
