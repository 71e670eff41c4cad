"""Examples, their pictures, and one module per benchmark."""
