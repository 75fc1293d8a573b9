"""Sites, and runs that outgrow one device's memory."""
