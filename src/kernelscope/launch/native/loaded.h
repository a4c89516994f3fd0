/* Finds the libraries that the program has loaded, wherever it got them. */
#pragma once

/* Looks for a symbol, of `version` unless that is NULL, in the loaded files whose name starts with `prefix`. */
void *loaded_symbol(const char *prefix, const char *name, const char *version);
