"""From stored runs to a stored report: load, count, laws, bounds, store."""
