"""Project services: understand, doctor, why and test jobs."""
