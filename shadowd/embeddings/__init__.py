"""Search by meaning: the llama-server child, model files and vectors."""
