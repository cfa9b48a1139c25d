"""Reading data sets: by name, by checked download, or from a user's folder."""
