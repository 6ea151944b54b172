"""What is known of the live predictions: their quality, their calibration, label shift, and counters of work."""
