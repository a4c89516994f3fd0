"""Programs that run inside a cell. They import nothing of ours, and suit any Python from 3.8."""
