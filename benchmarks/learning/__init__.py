"""The learner on decision problems whose optimum is known."""
