"""What a module can become. Each target has a folder."""
