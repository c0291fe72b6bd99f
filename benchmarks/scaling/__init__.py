"""The agents and the cases of `scale.py` and `costs.py`."""
