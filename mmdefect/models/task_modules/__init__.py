"""Label assignment and box decoding."""
