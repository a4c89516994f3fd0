"""Where the time of a run goes: the budget of each GPU, its steps, and the causes of idle time."""
