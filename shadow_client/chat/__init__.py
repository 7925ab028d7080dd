"""The interactive chat. Finished output is printed once; only a few lines at the bottom are ever redrawn."""
