"""What the file tools work out. It may run in a worker, so it imports nothing heavy."""
