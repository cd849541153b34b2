"""The HTML report, its plots and tables, and the text summary."""
