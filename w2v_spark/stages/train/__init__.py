"""From tokens to trained parameters: the plan, the cells and the rounds."""
