"""MMDetection-style entry scripts."""
