"""Packaged configs; `mmdefect.config.find_config` locates them."""
