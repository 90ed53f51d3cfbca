"""Tables and logs of other tools, read into the same results as scaler's own."""
