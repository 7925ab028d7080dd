"""The Model Context Protocol: serving code intelligence, and using other servers' tools."""
