"""Who is calling, what they may ask for, and how many calls are let in."""
