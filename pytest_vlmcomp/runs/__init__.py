"""Settings, cutting work into units, and scoring a unit."""
