"""The bundled scenarios: each TOML file here is called by its name."""
