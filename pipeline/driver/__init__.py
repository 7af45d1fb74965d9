"""The loop in the user's process: it lets chunks in, saves their results and hands them on."""
