"""Decide what each raw column holds, and read it."""
