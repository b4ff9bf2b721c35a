"""Where test episodes come from: an env that runs them, or a file that recorded them. Both give Rollouts."""
