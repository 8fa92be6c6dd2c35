"""From a command line, an image and an environment to components, whatever file they stood in."""
