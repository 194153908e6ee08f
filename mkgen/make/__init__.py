"""Generation of the Makefile and the justfile, and the protocol of their recipes."""
