"""Files that start processes: shell scripts, Makefiles, service units and Python programs."""
