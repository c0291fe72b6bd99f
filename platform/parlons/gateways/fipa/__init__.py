"""The FIPA gateway: to JADE, a system is another platform."""
