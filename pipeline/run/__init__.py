"""The run loop, with its failures, checkpoints, events and progress."""
