"""The run loop behind the two standard interfaces for calls: joblib, and the Executor."""
