"""A QNode's call: its route, its transforms, and the code around its gates."""
