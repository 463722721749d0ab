"""Portfolio management on real prices."""
