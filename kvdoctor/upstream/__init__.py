"""Facts about the releases of the software that kvdoctor examines."""
