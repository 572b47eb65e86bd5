"""What `eaves tune` runs inside a job: its settings, its clock and the check of its results."""
