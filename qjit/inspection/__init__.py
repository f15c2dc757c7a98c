"""Shows what was compiled, as a web page, and what was run, as circuits."""
