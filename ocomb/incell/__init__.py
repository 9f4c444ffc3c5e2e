"""What runs inside cells, under the system's Python (3.10 or later), with the standard library alone."""
