"""Where results are kept between stages and between runs: segments, and receipts for them."""
