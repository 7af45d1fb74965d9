"""`transcribe`: audio files and pretrained models."""
