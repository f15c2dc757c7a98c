"""From operators to gates, matrices and scopes."""
