"""Gets whole nodes, with or without Ray, and runs one task across them."""
