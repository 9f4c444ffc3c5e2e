"""Settings, badges and contracts: plain data."""
