"""Read the user's data as one table, and count what it holds."""
