"""User settings: search options, export options and budgets."""
