"""Values as they are saved and as they are shown."""
