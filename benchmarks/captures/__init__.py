"""Reading captures and solving their poses."""
