"""Running a scenario as containers: the compose file, and the image that it builds."""
