"""Builds a training step and times it. Imports the standard library and one framework."""
