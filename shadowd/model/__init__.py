"""Calls to the model. Start at `Model`, in model.py. Only this package knows what goes over the wire."""
