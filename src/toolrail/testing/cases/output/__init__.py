"""A report for each of its readers: the terminal, other programs, CI and the browser."""
