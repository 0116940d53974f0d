"""Which examples make a step, which device gets them, and how they lie in rows."""
