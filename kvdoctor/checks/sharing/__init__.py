"""What processes need in order to share cached chunks."""
