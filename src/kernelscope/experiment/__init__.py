"""Which software stack works on this machine, which is fastest, and how sure we are."""
