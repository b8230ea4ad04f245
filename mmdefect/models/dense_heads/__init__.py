"""Detection heads and their label assignment."""
