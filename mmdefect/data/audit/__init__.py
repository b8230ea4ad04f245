"""The audit of a dataset: its checks, and their summary and page."""
