"""Small problems, most with a known optimum."""
