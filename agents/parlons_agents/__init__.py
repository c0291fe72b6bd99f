"""The bundled agents. They use only what `parlons` exports."""
