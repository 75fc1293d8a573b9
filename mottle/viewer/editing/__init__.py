"""The viewer's tools for selecting, deleting, levelling and measuring."""
