"""Ways into a system for programs that speak another protocol. Each needs an optional extra."""
