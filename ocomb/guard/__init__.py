"""What judges tool calls, harvests and behaviour. It returns verdicts and calls nobody."""
