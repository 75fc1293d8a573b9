"""Video files: their timestamps, their frames as sRGB pictures, and decoding a chosen frame."""
