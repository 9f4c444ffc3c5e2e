"""The queen's face on D-Bus."""
