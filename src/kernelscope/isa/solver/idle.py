def add_idle_bits(e, s): return e
