"""Who is calling, whether they are still there, and what their call may use."""
