"""Search strategies and objectives. This package imports no torch and reads no files."""
