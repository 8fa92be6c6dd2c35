"""What Prometheus and other agents have collected."""
