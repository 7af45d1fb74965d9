"""`ctc` and `tune`: prefix beam search over emissions."""
