"""From losses and masks to count tables, information terms and bounds. Arrays only."""
