"""`shadow doctor`: finds what is wrong, names the remedy, and repairs nothing."""
