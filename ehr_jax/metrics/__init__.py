"""From scores to numbers, in plain NumPy: label sets, calibration and statistics."""
