def add_roles(p,e,x,m): return e
