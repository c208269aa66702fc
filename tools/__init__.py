"""Set-up, lint and demo scripts. The Makefile runs them."""
