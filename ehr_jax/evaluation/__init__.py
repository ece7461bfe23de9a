"""Scores a trained model on held-out patients, and writes the result files."""
