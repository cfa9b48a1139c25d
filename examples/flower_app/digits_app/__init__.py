"""A Flower app in which one node is poisoned and another dies."""
