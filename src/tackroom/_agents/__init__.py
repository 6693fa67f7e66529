"""One folder for each agent, the registry that names them, and the search for their programs."""
