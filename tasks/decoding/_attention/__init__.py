"""`attention`: beam search over an encoder-decoder network."""
