"""Read images and video, discover inputs, and write result files."""
