"""Jobs whose data the workers read."""
