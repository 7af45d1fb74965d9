"""Users' functions, values and exceptions on their way between processes."""
