"""What Read, Write and Edit work out. It may run in a worker, so it imports nothing heavy."""
