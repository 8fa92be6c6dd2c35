"""Compose files, Dockerfiles and the output of docker inspect."""
