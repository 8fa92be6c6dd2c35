"""The values of Helm charts, as the components that they would render."""
