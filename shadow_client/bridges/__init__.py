"""Shadow for other programs: as an MCP server, as an ACP agent, and as a user of MCP servers."""
