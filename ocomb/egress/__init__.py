"""The proxy that is a cell's way to the network. `client` is the daemon's side; the rest is the service."""
