"""The training methods of a run: what a client does with its data, and the server with replies."""
