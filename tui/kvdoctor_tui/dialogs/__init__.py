"""What opens over the screens: help, round trips and fixes."""
