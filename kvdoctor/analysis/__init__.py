"""What is really in effect: the settings of a component, resolved as its own programs resolve them."""
