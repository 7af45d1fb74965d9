"""Reading emissions, corpora and transcripts, and writing hypotheses."""
