"""H2O, which runs its own training loop: a program for the `command` seam, not a framework."""
