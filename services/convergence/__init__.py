"""How bounds depend on the number of runs, and where they would end. Arrays only."""
