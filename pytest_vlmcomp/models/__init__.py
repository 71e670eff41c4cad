"""Model specs, presets and one module per back end."""
