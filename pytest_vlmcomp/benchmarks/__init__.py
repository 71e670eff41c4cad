"""One declaration per benchmark, and the catalogue that finds them."""
