"""The compiled loops of the prefix beam search."""
