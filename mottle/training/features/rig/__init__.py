"""Moving scenes filmed by several cameras at once: still Gaussians, and brief ones that move. Start with course.py."""
