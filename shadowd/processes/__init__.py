"""Children that never outlive the daemon, and the pool of killable workers."""
