"""What the model sees: the system prompt, reminders, and keeping the chat within its window."""
