"""The sizes and scores of .mottle files."""
