"""The advisor: rules that find what wastes a step, priced in the time that the device lost."""
