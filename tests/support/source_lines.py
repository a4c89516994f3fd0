"""Finds the lines that a test's program marks with a comment."""


def marked_line(path, mark):
    """Give `FILE:LINE`, as a place begins."""
    [number] = [n for n, line in enumerate(path.read_text().splitlines(), 1) if line.endswith(f"# {mark}")]
    return f"{path}:{number}"
