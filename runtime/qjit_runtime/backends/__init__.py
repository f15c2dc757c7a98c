"""What a quantum register can be. `interface` says what each of them provides."""
