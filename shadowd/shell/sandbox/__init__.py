"""Confines a chat's commands: with bubblewrap where it runs, or else with Landlock and seccomp."""
