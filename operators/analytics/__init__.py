"""Functions with OVER, on partitions that are kept in order: what the three operators share."""
