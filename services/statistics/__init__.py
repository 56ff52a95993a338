"""How far a number can be trusted. Arrays only."""
