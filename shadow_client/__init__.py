"""A client for the Shadow daemon."""
