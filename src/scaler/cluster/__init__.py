"""Reserves devices, orders samples, and supervises and cleans up their processes."""
