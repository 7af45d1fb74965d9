"""The driver's state, which users' code expects to find in any process."""
