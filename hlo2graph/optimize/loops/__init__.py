"""Rules that make a loop carry less, and do less on each trip."""
