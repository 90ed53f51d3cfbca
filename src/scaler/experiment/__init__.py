"""A sweep: which samples to take, on which nodes, and what counts as a measurement."""
