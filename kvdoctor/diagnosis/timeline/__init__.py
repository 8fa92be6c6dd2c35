"""What happened over a span of time: episodes from each kind of source, grouped into incidents."""
