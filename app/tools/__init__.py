"""What a model can call, and the loop that runs its calls."""
