"""`link` and `extend`: training a model, scoring with it, and deciding the matches."""
