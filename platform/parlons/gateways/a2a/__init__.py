"""The A2A gateway: actions are skills, and each request is a task."""
