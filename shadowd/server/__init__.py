"""Transports, connections, the method table and the daemon's lifetime."""
