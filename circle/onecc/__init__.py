"""Running the `.cfg` files of ONE's onecc."""
