"""Reading, writing and finding the user's files without harming them."""
