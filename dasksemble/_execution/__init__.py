"""Where tasks run: schedulers, local processes and checkpoints."""
