"""Variable placements. Each is written once, against `Device`, and named in conf/strategy."""
