"""The settings that decide a run."""
