"""What follows from the predictions on arrival: their live quality, and corrections for shift and overconfidence."""
