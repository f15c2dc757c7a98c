"""From measurements to readouts of the register, and what is computed from those."""
