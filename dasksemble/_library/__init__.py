"""The built-in learners: how each is made, and which of them suit a problem."""
