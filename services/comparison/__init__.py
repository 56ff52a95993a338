"""Several analyses side by side, and their export for a paper."""
