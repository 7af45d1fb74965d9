"""The child process in which a task runs users' code, and its watchdog."""
