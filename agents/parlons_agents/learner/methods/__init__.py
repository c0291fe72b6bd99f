"""The learning algorithms. They choose and learn; they send nothing, and import nothing of the platform."""
