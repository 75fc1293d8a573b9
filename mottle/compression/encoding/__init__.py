"""The encoder of `.mottle` files. The decoder, which defines the format, is in formats/codec."""
