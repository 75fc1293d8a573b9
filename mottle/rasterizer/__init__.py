"""Project, bin and blend, with their derivatives. Start with reference.py."""
