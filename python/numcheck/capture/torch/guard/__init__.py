"""A cheap watch for long runs, and the replay of the step at which it stopped."""
