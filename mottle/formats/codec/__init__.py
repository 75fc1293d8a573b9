"""The .mottle codec. docs/internals/mottle-format.md specifies what it writes."""
