"""Values and the plain functions over them."""
