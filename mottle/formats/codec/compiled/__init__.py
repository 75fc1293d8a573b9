"""The decoder's loops compiled by Numba, for large files. Each module has the name of the one that it is equal to."""
