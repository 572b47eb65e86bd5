"""Finding the line of the user's code behind each moment of the recorded steps, at no cost to those steps.

`tracer` follows the lines of the lead-in, which is discarded anyway. When the trace is saved, `alignment` pairs the
lead-in's operators with each step's, `gaps` shares out the time between them, and `ranges` writes the events.
"""
