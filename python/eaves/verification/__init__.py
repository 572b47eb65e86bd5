"""`eaves verify`: `ranks` starts a job on this machine, and in it `comparison` holds a plan to one process."""
