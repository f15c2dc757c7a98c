"""Building, reading, printing and parsing IR on top of xDSL."""
