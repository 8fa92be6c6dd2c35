"""The shape of log lines, whoever wrote them."""
