"""Training on a few photos: initial points from dense stereo between them, and regularisers."""
