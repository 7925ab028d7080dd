"""Code intelligence for other agents, over the Model Context Protocol."""
