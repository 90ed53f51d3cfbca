"""The record of a sweep, and other tools' files read into the same rows."""
