"""An experiment's results as one HTML page, and as CSV."""
