"""The tile world of Buffet, Dutech and Charpillet, its agents and its experiments."""
