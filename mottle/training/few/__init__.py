"""Training on a few photos: seeds from dense stereo between them, and regularisers."""
