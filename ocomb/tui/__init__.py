"""The hive on one screen. It shows what the bus answers, and turns keys into calls."""
