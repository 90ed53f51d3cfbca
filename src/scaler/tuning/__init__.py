"""`scaler tune`: which settings to try, in what order, and which of them is the fastest."""
