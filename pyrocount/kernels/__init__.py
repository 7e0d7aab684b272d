"""The vocabulary of formulas, their compiler, the threads, and the bridge to autograd."""
