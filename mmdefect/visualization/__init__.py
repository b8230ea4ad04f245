"""Drawing and HTML pages."""
