"""Models that serve both tasks."""
