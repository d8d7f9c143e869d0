"""Where candidates' code runs: `host` is the warm process, `jail` what is around it, and `warm` our end of it."""
