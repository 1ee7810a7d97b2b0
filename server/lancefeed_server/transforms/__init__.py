"""Work on the rows that a worker has read: users' functions, and decoding images."""
