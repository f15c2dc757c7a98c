"""Makes an executable of a program: `linking` gathers its code, and `entry` writes its `main`."""
