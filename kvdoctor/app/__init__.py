"""Options, observing over time, and bundles: what the front ends share."""
