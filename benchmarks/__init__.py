"""Speed and memory beside the specialist libraries. Run them with `make bench`."""
