"""One training run: its plan, its folder, its metrics and the loop that fills them."""
