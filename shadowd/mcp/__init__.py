"""The client of the Model Context Protocol: other programs' tools, for a chat."""
