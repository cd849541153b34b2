"""Device selection, memory limits and device-specific optimizations."""
