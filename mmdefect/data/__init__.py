"""Import labelled directories as datasets, and read datasets. Nothing here imports torch."""
