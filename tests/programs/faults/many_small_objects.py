"""Keeps 2.5 million small dicts as fast as it can."""

history = []
for step in range(2_500_000):
    history.append({"id": step, "tags": []})  # site: allocates
