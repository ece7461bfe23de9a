"""Private files, workdirs, checkpoints, and the migrations of their formats."""
