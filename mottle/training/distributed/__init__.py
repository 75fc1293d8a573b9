"""One scene on several ranks, after Grendel (Zhao et al. 2024). Start with strips.py and trainer.py."""
