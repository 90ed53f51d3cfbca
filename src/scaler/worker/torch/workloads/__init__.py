"""What is trained: the batches, the step that makes a loss of one, and what a rate counts."""
