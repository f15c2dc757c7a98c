"""From a traced function to a loaded program: stages, caches, workspaces and workers."""
