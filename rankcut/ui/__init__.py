"""Terminal output: the console, live progress and the results of commands."""
