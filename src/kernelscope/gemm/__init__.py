"""Which GEMMs a program runs, and how to make them faster."""
