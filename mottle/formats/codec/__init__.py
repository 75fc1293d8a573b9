"""The .mottle codec. docs/mottle-format.md specifies what it writes."""
