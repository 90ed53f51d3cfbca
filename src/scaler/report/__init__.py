"""What the user reads: the terminal table, text formats, plots and the HTML report."""
