"""Pure functions from results to intervals, scaling, verdicts, diagnoses and advice."""
